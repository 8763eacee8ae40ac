// One epoch of UMAP's descent. A row has 2^lane_bits threads, which each keep EACH of its coordinates in registers.
// Every row takes the same number of steps, however many edges it has. Scattered reads bound it.
#include "runtime/basics.cuh"

// As in backends/umap.py.
constexpr float LARGEST_FORCE = 4, SOFTENING = 0.001f;
constexpr unsigned GOLDEN_STRIDE = 0x9e3779b9u;

struct ShareOutArgs {
  const long long* offsets;
  const float* weights;
  unsigned* shares;
  long long count;
};

// Cuts the range of an unsigned among a row's edges, by weight. Each edge gets the end of its share.
extern "C" __global__ void share_out(const ShareOutArgs a) {
  const long long row = global_thread();
  if (row >= a.count) return;
  const long long first = a.offsets[row], end = a.offsets[row + 1];
  double total = 0, so_far = 0;
  for (long long edge = first; edge < end; ++edge) total += a.weights[edge];
  const double scale = total > 0 ? 4294967295.0 / total : 0;
  for (long long edge = first; edge < end; ++edge) a.shares[edge] = __double2uint_rn((so_far += a.weights[edge]) * scale);
}

struct alignas(EACH < 4 ? 8 : 16) Coordinates {
  float at[EACH];
};

// `here - there`, and the squared length of the whole row's difference.
__device__ inline float difference(const Coordinates& here, const Coordinates there, int lane_bits, Coordinates& apart) {
  float squared = 0;
#pragma unroll
  for (int i = 0; i < EACH; ++i) apart.at[i] = here.at[i] - there.at[i], squared += apart.at[i] * apart.at[i];
  if constexpr (EACH >= 8)
    for (int bit = 0; bit < lane_bits; ++bit) squared += __shfl_xor_sync(ALL_LANES, squared, 1 << bit);
  return squared;
}

__device__ inline void move(Coordinates& here, const Coordinates& apart, float force, float rate) {
#pragma unroll
  for (int i = 0; i < EACH; ++i) here.at[i] += rate * fminf(fmaxf(force * apart.at[i], -LARGEST_FORCE), LARGEST_FORCE);
}

struct DescendArgs {
  const long long* offsets;
  const int* neighbours;
  const unsigned* shares;
  const float* before;
  const float* anchors;  // null if the rows move among each other
  float* after;
  long long count;
  unsigned other_count;
  unsigned seed;
  unsigned epoch;
  int pulls;
  int pushes;
  int lane_bits;
  int sharing_bits;
  float a;
  float b;
  float repulsion;
  float rate;
};

extern "C" __global__ void descend(const DescendArgs a) {
  const int lane_bits = EACH >= 8 ? a.lane_bits : 0, part = threadIdx.x & ((1 << lane_bits) - 1);
  // Threads past the end repeat the last row, so that whole warps shuffle.
  const long long thread = global_thread(), row = min(thread >> lane_bits, a.count - 1);
  const Coordinates* others = (const Coordinates*)(a.anchors ? a.anchors : a.before) + part;
  Coordinates here = ((const Coordinates*)a.before)[(row << lane_bits) + part], apart;

  const long long first = a.offsets[row];
  const int edges = a.offsets[row + 1] - first;
  const unsigned* shares = a.shares + first;
  const bool moves = edges && shares[edges - 1];
  const float rate = moves ? a.rate : 0;
  // Rows that run together are pushed from the same rows, which one read then serves.
  const unsigned key = a.anchors ? 0 : row;
  unsigned draw = scramble(key ^ a.seed) + a.epoch * a.pulls * GOLDEN_STRIDE;
  unsigned random = scramble(scramble((key >> a.sharing_bits) + a.seed) + a.epoch);
  const auto similarity = [&](float squared) { return __fdividef(1, 1 + a.a * __powf(squared, a.b)); };

  long long owed = 0;
  for (int pull = 0; pull < a.pulls; ++pull, draw += GOLDEN_STRIDE) {
    int low = 0;
    for (int high = edges - 1; low < high;) {
      const int middle = low + (high - low) / 2;
      if (shares[middle] > min(draw, ~1u)) high = middle;
      else low = middle + 1;
    }
    const long long neighbour = moves ? a.neighbours[first + low] : 0;
    const float squared = difference(here, others[neighbour << lane_bits], lane_bits, apart);
    move(here, apart, squared > 1e-30f ? __fdividef(2 * a.b * (similarity(squared) - 1), squared) : 0, rate);

    for (owed += a.pushes; owed >= a.pulls; owed -= a.pulls) {
      const long long other = __umulhi(scramble(random += GOLDEN_STRIDE), a.other_count);
      const float squared = difference(here, others[other << lane_bits], lane_bits, apart);
      const float force = __fdividef(2 * a.b * a.repulsion * similarity(squared), SOFTENING + squared);
      move(here, apart, other == row && !a.anchors ? 0 : force, rate);
    }
  }
  if (thread >> lane_bits < a.count) ((Coordinates*)a.after)[thread] = here;
}
