// The product of every two columns of shifted rows, and each column's sum, in one pass on float64 tensor cores.
//
// A block takes one 128 x 128 tile on or above the diagonal, over one share of the rows. For each 16 rows, each
// thread converts and shifts one column into shared memory, and each warp multiplies 64 x 32 of the tile. The
// tensor cores bound it.
#include "runtime/shifted_rows.cuh"

constexpr int TILE = 128, STEP_ROWS = 16;
// With the padding, the four rows that a fragment reads lie in different banks.
constexpr int ROW_STRIDE = TILE + 4;
using SharedTile = double[STEP_ROWS][ROW_STRIDE];

struct ColumnProductsArgs : ShiftedRowsArgs {
  double* shares;  // for each, columns + 1 rows: the upper triangle, then the sums
  long long share_rows;
};

// sums[2 * i + j] += the sum over four rows, one for each lane % 4, of left[i] times a value of `right`:
// the one that lanes 4 * (2 * (lane % 4) + j) onwards hold.
__device__ inline void multiply(double (&sums)[4], double2 left, double right) {
#if __CUDA_ARCH__ >= 900
  asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
               : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
               : "d"(left.x), "d"(left.y), "d"(right));
#else
  asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
               : "+d"(sums[0]), "+d"(sums[1]) : "d"(left.x), "d"(right));
  asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
               : "+d"(sums[2]), "+d"(sums[3]) : "d"(left.y), "d"(right));
#endif
}

// One thread's column: 16 rows are fetched into registers a whole step before they are needed.
struct ColumnLoader {
  const ColumnProductsArgs& a;
  const long long column, end;
  long long first;
  const double shift = column < a.columns ? a.shift[column] : 0;
  double sum = 0, lane_scale;
  Value values[STEP_ROWS] = {};

  __device__ void fetch() {
    const long long row = first + lane_id() % STEP_ROWS;
    lane_scale = row >= end ? 0 : a.scales ? a.scales[row] : 1;
    const int rows = column < a.width ? min(end - first, (long long)STEP_ROWS) : 0;
    const char* value = (const char*)(a.rows[first] + column);
#pragma unroll
    for (int i = 0; i < STEP_ROWS; ++i, value += a.rows.stride)
      if (i < rows) values[i] = *(const Value*)value;
  }

  __device__ void store_scaled(double* slot, int i, double x) {
    const double scale = __shfl_sync(ALL_LANES, lane_scale, i);
    sum += scale * (slot[i * ROW_STRIDE] = shifted(x, shift, scale));
  }

  // Store the rows that were fetched, and fetch the next.
  __device__ void fill(SharedTile& shared_tile) {
    // What is computed from columns past the last is never written out.
    if (column - lane_id() >= a.columns) return;
    const bool is_target = column >= a.width && column < a.columns;
    double* slot = &shared_tile[0][threadIdx.x % TILE];
    if (__any_sync(ALL_LANES, is_target)) {
      // Targets are too wide to wait in registers. Eight loads go out together, from rows that exist.
      const double* targets = a.targets + (is_target ? column - a.width : 0);
#pragma unroll
      for (int half = 0; half < STEP_ROWS; half += 8) {
        double loaded[8];
#pragma unroll
        for (int i = 0; i < 8; ++i) loaded[i] = __ldg(targets + min(first + half + i, end - 1) * (a.columns - a.width));
#pragma unroll
        for (int i = 0; i < 8; ++i) store_scaled(slot, half + i, is_target ? loaded[i] : widen(values[half + i]));
      }
    } else if (a.scales || first + STEP_ROWS > end) {
#pragma unroll
      for (int i = 0; i < STEP_ROWS; ++i) store_scaled(slot, i, widen(values[i]));
    } else {
#pragma unroll
      for (int i = 0; i < STEP_ROWS; ++i) sum += slot[i * ROW_STRIDE] = widen(values[i]) - shift;
    }
    first += STEP_ROWS;
    if (first < end) fetch();
  }
};

extern "C" __global__ void __launch_bounds__(2 * TILE, 1) column_products(const IN_PLACE ColumnProductsArgs a) {
  extern __shared__ double2 shared[];
  SharedTile(*stages)[2] = (SharedTile(*)[2])shared;

  // Tiles are numbered down each column of the upper triangle.
  int left_tile = blockIdx.x, right_tile = 0;
  while (left_tile > right_tile) left_tile -= ++right_tile;
  const int side = threadIdx.x / TILE, warp = threadIdx.x / 32, group = lane_id() / 4, member = lane_id() % 4;
  const int left_at = side * 64, right_at = warp % 4 * 32;
  const long long left = (long long)left_tile * TILE + left_at, right = (long long)right_tile * TILE + right_at;
  const bool is_needed = right < a.columns && left < right + 32;

  const long long first = blockIdx.y * a.share_rows, end = min(first + a.share_rows, a.count);
  ColumnLoader loader{a, (long long)(side ? right_tile : left_tile) * TILE + threadIdx.x % TILE, end, first};
  loader.fetch();
  loader.fill(stages[0][side]);
  __syncthreads();

  double sums[4][4][4] = {};
  int stage = 0;
  for (long long row = first; row < end; row += STEP_ROWS, stage ^= 1) {
    const bool has_next = row + STEP_ROWS < end;
    if (is_needed) {
#pragma unroll
      for (int k = 0; k < STEP_ROWS; k += 4) {
        const double2* lefts = (const double2*)&stages[stage][0][k + member][left_at] + group;
        const double2* rights = (const double2*)&stages[stage][1][k + member][right_at] + group;
        const double2 near = rights[0], far = rights[8];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const double2 pair = lefts[8 * i];
          multiply(sums[i][0], pair, near.x), multiply(sums[i][1], pair, near.y);
          multiply(sums[i][2], pair, far.x), multiply(sums[i][3], pair, far.y);
        }
      }
    }
    if (has_next) loader.fill(stages[stage ^ 1][side]);
    __syncthreads();
  }

  double* share = a.shares + blockIdx.y * (a.columns + 1) * a.columns;
  if (left_tile == right_tile && side == 0 && loader.column < a.columns)
    share[a.columns * a.columns + loader.column] = loader.sum;
#pragma unroll
  for (int i = 0; i < 4; ++i)
#pragma unroll
    for (int j = 0; j < 4; ++j)
#pragma unroll
      for (int held = 0; held < 4; ++held) {
        const long long out_row = left + 16 * i + 2 * group + held / 2;
        const long long column = right + 16 * (j / 2) + 2 * (2 * member + held % 2) + j % 2;
        if (out_row <= column && column < a.columns) share[out_row * a.columns + column] = sums[i][j][held];
      }
}
