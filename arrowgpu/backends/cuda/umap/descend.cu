// One epoch of UMAP's descent. A row has 2^lane_bits threads, which each keep EACH of its coordinates in registers.
// Every row takes the same number of steps, however many edges it has. Scattered reads bound it.
#include "runtime/basics.cuh"

// As in backends/umap.py.
constexpr float LARGEST_FORCE = 4, SOFTENING = 0.001f;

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
  const int* drawn;  // from draw.cu
  const float* before;
  const float* anchors;  // null if the rows move among each other
  float* after;
  long long count;
  unsigned other_count;
  unsigned seed;  // of this epoch
  int draws;
  int first_draw;
  int pulls;
  int pushes;
  int lane_bits;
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
  const auto place_of = [&](unsigned other) { return others[(long long)other << lane_bits]; };
  const auto similarity = [&](float squared) { return __fdividef(1, 1 + a.a * __powf(squared, a.b)); };
  Coordinates here = ((const Coordinates*)a.before)[(row << lane_bits) + part], apart;

  int which = a.first_draw;
  const auto next_drawn = [&] {
    const int neighbour = a.drawn[which * a.count + row];
    which = which + 1 < a.draws ? which + 1 : 0;
    return neighbour;
  };
  // Rows that run together are pushed from the same rows, which one read then serves.
  unsigned random = scramble((a.anchors ? 0 : scramble(row >> 5)) ^ a.seed);
  const auto next_random = [&] { return __umulhi(scramble(++random), a.other_count); };
  const unsigned own = a.anchors ? ~0u : row;

  // Each read is made a step before it is needed.
  int neighbour = next_drawn();
  const float rate = neighbour < 0 ? 0 : a.rate;
  unsigned stranger = next_random();
  Coordinates near = place_of(max(neighbour, 0)), far = place_of(stranger);
  neighbour = next_drawn();
  for (int pull = 0, owed = 0; pull < a.pulls; ++pull) {
    const float squared = difference(here, near, lane_bits, apart);
    near = place_of(max(neighbour, 0)), neighbour = next_drawn();
    move(here, apart, squared > 1e-30f ? __fdividef(2 * a.b * (similarity(squared) - 1), squared) : 0, rate);

    for (owed += a.pushes; owed >= a.pulls; owed -= a.pulls) {
      const float squared = difference(here, far, lane_bits, apart);
      const float strength = stranger == own ? 0 : 2 * a.b * a.repulsion;
      far = place_of(stranger = next_random());
      move(here, apart, __fdividef(strength * similarity(squared), SOFTENING + squared), rate);
    }
  }
  if (thread >> lane_bits < a.count) ((Coordinates*)a.after)[thread] = here;
}
