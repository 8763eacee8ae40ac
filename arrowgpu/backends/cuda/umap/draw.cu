// Each row's next neighbours to be pulled by, drawn by weight. They are laid out so that an epoch reads them in runs.
#include "runtime/basics.cuh"

// As in backends/umap.py and operations.py.
constexpr unsigned GOLDEN_STRIDE = 0x9e3779b9u;
constexpr int ROWS_PER_BLOCK = 8;

struct ShareOutArgs {
  const long long* offsets;
  const float* weights;
  unsigned* shares;
  long long count;
};

// Cuts the range of an unsigned among a row's edges, by weight: each gets the end of its share. One warp a row.
extern "C" __global__ void share_out(const ShareOutArgs a) {
  const long long row = global_warp();
  if (row >= a.count) return;
  const long long first = a.offsets[row], end = a.offsets[row + 1];
  // In whole numbers, so that the last share ends exactly at the total.
  const auto level = [&](long long edge) { return edge < end ? __float2ll_ru(a.weights[edge] * (1 << 24)) : 0; };
  long long total = 0, before = 0;
  for (long long edge = first + lane_id(); edge < end; edge += 32) total += level(edge);
  total = warp_sum(total);
  const double scale = total ? 4294967295.0 / total : 0;
  for (long long edge = first + lane_id(); edge - lane_id() < end; edge += 32) {
    const long long through = before + warp_sum_through(level(edge));
    if (edge < end) a.shares[edge] = __double2uint_rn(through * scale);
    before = __shfl_sync(ALL_LANES, through, 31);
  }
}

struct DrawArgs {
  const long long* offsets;
  const int* neighbours;
  const unsigned* shares;
  int* drawn;  // draws x count; -1 for a row with no weight
  long long count;
  unsigned seed;
  unsigned first_draw;
  int draws;
  bool by_row;  // else all the rows take the same random numbers
};

// A block has few rows, so that their shares stay in the cache, and enough to write whole sectors.
extern "C" __global__ void draw(const DrawArgs a) {
  const long long row = (long long)blockIdx.x * ROWS_PER_BLOCK + threadIdx.x % ROWS_PER_BLOCK;
  if (row >= a.count) return;
  const long long first = a.offsets[row];
  const int edges = a.offsets[row + 1] - first;
  const unsigned* shares = a.shares + first;
  const bool has_weight = edges && shares[edges - 1];
  const unsigned phase = scramble((a.by_row ? (unsigned)row : 0) ^ a.seed);
  for (int which = threadIdx.x / ROWS_PER_BLOCK; which < a.draws; which += blockDim.x / ROWS_PER_BLOCK) {
    const unsigned wanted = min(phase + (a.first_draw + which) * GOLDEN_STRIDE, ~1u);
    int low = 0;
    for (int high = edges - 1; low < high;) {
      const int middle = low + (high - low) / 2;
      if (shares[middle] > wanted) high = middle;
      else low = middle + 1;
    }
    a.drawn[which * a.count + row] = has_weight ? a.neighbours[first + low] : -1;
  }
}
