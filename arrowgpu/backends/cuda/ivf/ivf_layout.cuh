// How inverted lists lie in memory, and the estimate of a row's score that all their kernels share.
//
// A list is a run of whole groups of 32 slots. A slot holds the code of a row's residual from its list's
// centre, in slabs of 128 values: a byte a value, or a bit where BITS is 1. Empty slots have a bias of -inf.
#pragma once
#include "topk/select.cuh"

constexpr int GROUP = 32;
constexpr int QUARTER = 8;
constexpr int SLAB_VALUES = 128;
#define LOWEST_F (-3.4e38f)

// One query's probe of one list. The scores of the list's groups start at `first` in the query's row of scores.
// `base` is the score of the list's centre, and `doubt` the error allowed for, in units of a row's scale.
// From here on, scores other than dot's are less half the query's squared length: they are -distance²/2.
struct __align__(16) Probe { int list, first; float base, doubt; };

// The steps are what one unit of its float16 and int8 codes is worth. `step` is negative if it is unusable.
struct __align__(16) QueryFacts { float half_step, step, squared_length, peak; };

// Up to 128 probers of one list, and a run of its groups that starts `skipped` into it.
struct __align__(16) WorkItem { int first_prober, first_group, skipped; short probers, groups; };

// A row's score is seldom above this plus its probe's base.
__device__ inline float upper_score(int sum, float step, float doubt, float scale, float bias) {
  return fmaf(fmaf((float)sum, step, doubt), scale, bias);
}

__device__ inline float from_ordered_bits(unsigned bits) { return __uint_as_float(bits >> 31 ? bits & 0x7fffffffu : ~bits); }

// All that the scan keeps of a group: its highest upper score, rounded up. The last 8 bits say which quarter
// of the group holds it, and about how many floats lie between it and the best of the other quarters.
struct GroupScore {
  float value;

  __device__ static GroupScore of(const float (&tops)[4], float base) {
    const float low = fmaxf(tops[0], tops[1]), high = fmaxf(tops[2], tops[3]);
    const unsigned quarter = low >= high ? tops[1] > tops[0] : 2 + (tops[3] > tops[2]);
    const float second = fmaxf(fminf(low, high), fmaxf(fminf(tops[0], tops[1]), fminf(tops[2], tops[3])));
    const unsigned best = (ordered_bits(fmaxf(low, high) + base) + 256) & ~255u;
    // A float cut to its exponent and one more bit.
    const unsigned gap = (__float_as_uint(__uint2float_rz(best - ordered_bits(second + base))) >> 22) - 254;
    return {from_ordered_bits(best | gap << 2 | quarter)};
  }

  __device__ int best_quarter() const { return ordered_bits(value) & 3; }

  // No row of the other quarters has a higher upper score.
  __device__ float of_the_rest() const {
    const unsigned bits = ordered_bits(value);
    return from_ordered_bits((bits & ~255u) - (unsigned)__uint_as_float(((bits >> 2 & 63) + 254) << 22));
  }
};

// Four codes of 1 or -1, from bit `shift` of each byte.
__device__ inline unsigned signs_at(unsigned bits, int shift) { return ~((bits >> shift & 0x01010101u) * 0xfeu); }

// The sum of `mine` over the block's earlier threads, and over all of them in `total`.
__device__ inline long long sum_before(long long mine, long long& total) {
  __shared__ long long of_warp[32];
  long long through = warp_sum_through(mine);
  __syncthreads();
  if (lane_id() == 31) of_warp[threadIdx.x >> 5] = through;
  __syncthreads();
  total = 0;
  for (int warp = 0; warp < blockDim.x >> 5; ++warp) {
    if (warp == threadIdx.x >> 5) through += total;
    total += of_warp[warp];
  }
  return through - mine;
}

// Two counts that are summed at once.
__device__ inline long long paired(int low, int high) { return (long long)high << 32 | low; }
__device__ inline int low_of(long long pair) { return (int)pair; }
__device__ inline int high_of(long long pair) { return pair >> 32; }
