// Labels dense rows in float64: close calls among their few candidates, and open rows among all the centres.
#include "kmeans/centre_layout.cuh"
#include "kmeans/cluster_rows.cuh"

struct SettleCloseArgs : ClusterRowsArgs {
  const double* centres;
  const int* positions;
  const unsigned* undecided;  // as the scan left these two
  const int* candidates;
  const int* tile_cells;
  const int* spans;  // null where the rows have one cell, as is the next
  const int* listed;
  int* tallies;
  int* open_rows;
  int words;
  int clusters;
};

// A warp's search among some centres for one row, two at a time.
struct CloseCall {
  const Value* row;
  double unit, runner_up = INF_D;
  Nearest nearest;

  __device__ CloseCall(const SettleCloseArgs& a, int position)
      : row(a.values + position * a.width), unit(a.units[position]) {}

  // Each lane names a centre, or a number that is none.
  __device__ void measure(const SettleCloseArgs& a, int centre) {
    for (unsigned left = __ballot_sync(ALL_LANES, centre >= 0 && centre < a.clusters); left;) {
      const int one = __shfl_sync(ALL_LANES, centre, __ffs(left) - 1);
      left &= left - 1;
      const int other = left ? __shfl_sync(ALL_LANES, centre, __ffs(left) - 1) : one;
      left &= left - 1;
      const double* centres[2] = {a.centres + one * a.width, a.centres + other * a.width};
      double sums[2] = {};
#pragma unroll 6
      for (int i = lane_id(); i < (int)a.width; i += 32) {
#pragma unroll
        for (int which = 0; which < 2; ++which) {
          const double difference = fma(widen(row[i]), unit, -centres[which][i]);
          sums[which] = fma(difference, difference, sums[which]);
        }
      }
      offer(warp_sum(sums[0]), one);
      if (other != one) offer(warp_sum(sums[1]), other);
    }
  }

  __device__ void offer(double distance, int centre) {
    runner_up = fmin(runner_up, fmax(distance, nearest.distance));
    nearest.offer(distance, centre);
  }
};

// The distance that defines a label, as in `offer_tile`: one lane's, whose terms are added in order.
__device__ inline double defining_distance(const SettleCloseArgs& a, const CloseCall& call, int centre) {
  const double* values = a.centres + centre * a.width;
  double total = 0;
#pragma unroll 4
  for (int i = 0; i < (int)a.width; ++i) {
    const double difference = fma(widen(call.row[i]), call.unit, -values[i]);
    total = fma(difference, difference, total);
  }
  return total;
}

// Gives `measure` every centre that could win, one a lane, or none at all if they are too many.
template <class Measure>
__device__ inline void each_candidate(const SettleCloseArgs& a, int tile_row, Measure measure) {
  const int candidate = lane_id() < CANDIDATES ? a.candidates[(long long)tile_row * CANDIDATES + lane_id()] : NO_CANDIDATE;
  if (!__any_sync(ALL_LANES, candidate == ANY_CENTRE)) {
    measure(candidate >= 0 && candidate < WHOLE_GROUP ? centre_at(a.listed, row_at_slot(candidate)) : -1);
    const int group = warp_max(candidate) - WHOLE_GROUP;
    if (group >= 0) measure(centre_at(a.listed, row_at_slot((group & ~31) + lane_id())));
  } else if (a.spans) {
    // A short list is measured sooner here than all the centres are later.
    const int2 span = ((const int2*)a.spans)[a.tile_cells[tile_row / TILE]];
    if (span.y - span.x == TILE && a.listed[span.x + min(TILE - 1, a.clusters / 16)] < 0)
      for (int at = span.x + lane_id(); at < span.y; at += 32) measure(a.listed[at]);
  }
}

// A warp adds in another order than the one that defines a label, so what rounding could decide is measured again.
__device__ inline void settle_row(const SettleCloseArgs& a, int tile_row) {
  const int position = a.positions[slot_at(tile_row)];
  CloseCall call(a, position);
  each_candidate(a, tile_row, [&](int centre) { call.measure(a, centre); });
  Nearest nearest = call.nearest;
  if (!(nearest.distance < call.runner_up * (1 - (a.width + 8) * 0x1p-50) - 0x1p-1000)) {
    nearest = {};
    each_candidate(a, tile_row, [&](int centre) {
      if (centre >= 0 && centre < a.clusters) nearest.offer(defining_distance(a, call, centre), centre);
    });
    nearest.share_among(32);
  }
  if (lane_id()) return;
  if (nearest.distance < INF_D) a.labels[position] = nearest.centre;
  else a.open_rows[atomicAdd(a.tallies + OPEN_ROWS, 1)] = position;
}

// One warp a row. Bound by the latency of its loads.
extern "C" __global__ void __launch_bounds__(128, 8) settle_close(const SettleCloseArgs a) {
  const int warps = all_warps();
  int settled = 0;
  for (int first = global_warp(); first < a.words; first += 32 * warps) {
    const unsigned mine = first + lane_id() * warps < a.words ? a.undecided[first + lane_id() * warps] : 0;
    for (unsigned lanes = __ballot_sync(ALL_LANES, mine); lanes; lanes &= lanes - 1) {
      const int lane = __ffs(lanes) - 1;
      for (unsigned bits = __shfl_sync(ALL_LANES, mine, lane); bits; bits &= bits - 1, ++settled) {
        const int bit = __ffs(bits) - 1;
        settle_row(a, 16 * (first + lane * warps) + (bit >> 2) + 8 * (bit & 1));
      }
    }
  }
  if (settled && lane_id() == 0) atomicAdd(a.tallies + UNDECIDED_ROWS, settled);
}

constexpr int BLOCK_ROWS = 32, BLOCK_CENTRES = 64, DEPTH = 16, THREADS = 128, MY_ROWS = 4;

struct SettleOpenArgs : ClusterRowsArgs {
  const double* centres;
  const int* open_rows;  // null for all the rows
  const int* tallies;
  double* part_distances;  // [gridDim.x][BLOCK_ROWS]
  int* part_centres;
  unsigned* arrivals;  // [gridDim.x], zeros
  int clusters;
};

// Rows, then centres, one dimension after another. The padding spreads a transposing store over the banks.
using CentreTile = double[DEPTH][BLOCK_ROWS + BLOCK_CENTRES + 1];

__device__ inline int my_row(int i) { return MY_ROWS * (threadIdx.x >> 4) + i; }
__device__ inline int my_centre(int j) { return 16 * j + (threadIdx.x & 15); }

// The distances that define a label: their terms are added one by one in the order of the dimensions.
template <int MY_CENTRES>
__device__ inline void offer_tile(
    Nearest (&nearest)[MY_ROWS], const SettleOpenArgs& a, CentreTile& shared_tile, const int* positions, int first_centre) {
  constexpr int ROWS_AT_ONCE = THREADS / DEPTH, CENTRES = 16 * MY_CENTRES;
  const int depth = threadIdx.x % DEPTH, tile_row = threadIdx.x / DEPTH;
  // The next shared tile's values are on their way to these registers while this one is added up.
  Value rows[BLOCK_ROWS / ROWS_AT_ONCE];
  double centres[CENTRES / ROWS_AT_ONCE], units[MY_ROWS], totals[MY_ROWS][MY_CENTRES] = {};
  const auto load = [&](long long start) {
    const long long column = min(start + depth, a.width - 1);
#pragma unroll
    for (int i = 0; i < BLOCK_ROWS / ROWS_AT_ONCE; ++i) rows[i] = a.values[positions[tile_row + i * ROWS_AT_ONCE] * a.width + column];
#pragma unroll
    for (int j = 0; j < CENTRES / ROWS_AT_ONCE; ++j)
      centres[j] = a.centres[min(first_centre + tile_row + j * ROWS_AT_ONCE, a.clusters - 1) * a.width + column];
  };
  load(0);
#pragma unroll
  for (int i = 0; i < MY_ROWS; ++i) units[i] = a.units[positions[my_row(i)]];
  for (long long start = 0; start < a.width; start += DEPTH) {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < BLOCK_ROWS / ROWS_AT_ONCE; ++i) shared_tile[depth][tile_row + i * ROWS_AT_ONCE] = widen(rows[i]);
#pragma unroll
    for (int j = 0; j < CENTRES / ROWS_AT_ONCE; ++j) shared_tile[depth][BLOCK_ROWS + tile_row + j * ROWS_AT_ONCE] = centres[j];
    __syncthreads();
    if (start + DEPTH < a.width) load(start + DEPTH);
    const int filled = min(a.width - start, (long long)DEPTH);
#pragma unroll 4
    for (int d = 0; d < filled; ++d) {
#pragma unroll
      for (int pair = 0; pair < MY_ROWS * MY_CENTRES; ++pair) {
        const int i = pair / MY_CENTRES, j = pair % MY_CENTRES;
        const double difference = fma(shared_tile[d][my_row(i)], units[i], -shared_tile[d][BLOCK_ROWS + my_centre(j)]);
        totals[i][j] = fma(difference, difference, totals[i][j]);
      }
    }
  }
#pragma unroll
  for (int pair = 0; pair < MY_ROWS * MY_CENTRES; ++pair) {
    const int i = pair / MY_CENTRES, j = pair % MY_CENTRES, centre = first_centre + my_centre(j);
    if (centre < a.clusters) nearest[i].offer(totals[i][j], centre);
  }
}

// A block takes 32 rows by 64 centres at a time, a thread 4 by 4. Where the rows are too few to fill the card,
// several blocks share their centres, 16 at a time if need be. Bound by the card's float64 arithmetic.
extern "C" __global__ void __launch_bounds__(THREADS, 4) settle_open(const SettleOpenArgs a) {
  __shared__ CentreTile shared_tile;
  __shared__ int positions[BLOCK_ROWS];
  const int count = a.open_rows ? a.tallies[OPEN_ROWS] : a.count;
  const int row_tiles = (count + BLOCK_ROWS - 1) / BLOCK_ROWS;
  const int most_parts = max(1, (int)gridDim.x / max(1, row_tiles));
  const int step = a.clusters <= 16 * most_parts ? 16 : BLOCK_CENTRES;
  const int parts = min(most_parts, (a.clusters - 1) / step + 1);
  for (int item = blockIdx.x; item < row_tiles * parts; item += gridDim.x) {
    const int row_tile = item / parts, rows = min(BLOCK_ROWS, count - row_tile * BLOCK_ROWS);
    __syncthreads();
    if (threadIdx.x < BLOCK_ROWS) {
      const int at = row_tile * BLOCK_ROWS + min((int)threadIdx.x, rows - 1);
      positions[threadIdx.x] = a.open_rows ? a.open_rows[at] : at;
    }
    __syncthreads();
    const auto label = [&](int row, int centre) {
      if (row < rows && a.units[positions[row]]) a.labels[positions[row]] = centre;
    };

    Nearest nearest[MY_ROWS];
    for (int first = item % parts * step; first < a.clusters; first += parts * step) {
      if (step == 16) offer_tile<1>(nearest, a, shared_tile, positions, first);
      else offer_tile<BLOCK_CENTRES / 16>(nearest, a, shared_tile, positions, first);
    }
#pragma unroll
    for (int i = 0; i < MY_ROWS; ++i) {
      nearest[i].share_among(16);
      if (my_centre(0)) continue;
      if (parts == 1) {
        label(my_row(i), nearest[i].centre);
      } else {
        a.part_distances[item * BLOCK_ROWS + my_row(i)] = nearest[i].distance;
        a.part_centres[item * BLOCK_ROWS + my_row(i)] = nearest[i].centre;
      }
    }
    if (parts == 1 || !is_last_of(parts, a.arrivals + row_tile)) continue;

    Nearest of_all;
    const int row = threadIdx.x / 4;
#pragma unroll 4
    for (int part = threadIdx.x % 4; part < parts; part += 4) {
      const int at = (row_tile * parts + part) * BLOCK_ROWS + row;
      of_all.offer(__ldcg(a.part_distances + at), __ldcg(a.part_centres + at));
    }
    of_all.share_among(4);
    if (threadIdx.x % 4 == 0) label(row, of_all.centre);
  }
}
