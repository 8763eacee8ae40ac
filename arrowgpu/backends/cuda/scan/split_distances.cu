// Turns the products of split vectors into distances, in place. One thread a pair; bound by memory. Where cancellation
// would show the product's error, the warp computes that pair directly.
#include "scan/split_layout.cuh"
#include "topk/distance.cuh"

struct SplitDistancesArgs {
  Rows<Value> rows;
  const double* others;
  const SplitFacts* row_facts;
  const SplitFacts* other_facts;
  double* distances;  // [row][stride], from column `first_column`
  long long stride;
  long long first_column;
  int other_count;
  int width;
  int metric;
  int to_centres;  // whether to give what `to_centre_distance` does
};

__device__ inline int exponent_of(double x) { return (__double2hiint(x) >> 20 & 0x7ff) - 1023; }

// Comparisons are of the high words, as they too would be float64 arithmetic.
__device__ inline bool try_distance(const SplitDistancesArgs& a, double& x, SplitFacts row, SplitFacts other) {
  if (a.metric == DOT) {
    const bool accurate = is_number(x) && exponent_of(x) >= max(exponent_of(row.scale) + exponent_of(other.scale) + 6, -900);
    if (!a.to_centres) x = 0.0 - x;
    return accurate;
  }
  if (a.metric == COSINE) {
    x = a.to_centres ? fma(-2 * row.unit, x, 1 + other.total) : fma(-x, row.unit * other.unit, 1);
    const bool has_range = min(exponent_of(row.total), exponent_of(other.total)) > -900;
    // Equal rows must get exactly 0.
    return has_range && is_number(x) && __double2hiint(x) >= (1023 - 20) << 20;
  }
  x = fma(-2, x, row.total + other.total);
  const int floor = max(__double2hiint(row.floor) & 0x7fffffff, __double2hiint(other.floor) & 0x7fffffff);
  const bool accurate = is_number(x) && __double2hiint(x) > floor + (1LL << 20);
  if (accurate && a.metric == EUCLIDEAN && !a.to_centres) x = sqrt(x);
  return accurate;
}

extern "C" __global__ void split_distances(const SplitDistancesArgs a) {
  const int row = blockIdx.x, other = blockIdx.y * blockDim.x + threadIdx.x;
  const bool inside = other < a.other_count;
  double* target = a.distances + row * a.stride + a.first_column + other;
  double distance = 0;
  bool is_open = false;
  if (inside) {
    distance = *target;
    is_open = !try_distance(a, distance, a.row_facts[row], a.other_facts[other]);
  }

  Sums own = {};
  for (unsigned lanes = __ballot_sync(ALL_LANES, is_open); lanes; lanes &= lanes - 1) {
    const int lane = __ffs(lanes) - 1;
    const Value* x = a.rows[row];
    const double* y = a.others + (long long)__shfl_sync(ALL_LANES, other, lane) * a.width;
    Sums sums = {};
    with_terms(a.metric, [&](auto terms) {
#pragma unroll 4
      for (int i = lane_id(); i < a.width; i += 32) add_term<decltype(terms)::value>(sums, widen(x[i]), y[i]);
    });
    sums.total = warp_sum(sums.total);
    if (a.metric == COSINE) sums.row_squared = warp_sum(sums.row_squared), sums.query_squared = warp_sum(sums.query_squared);
    if (lane_id() == lane) own = sums;
  }
  if (is_open && a.to_centres) distance = to_centre_distance(own, unit_factor(own.row_squared), a.metric);
  else if (is_open) distance = to_distance(own, a.metric);
  if (inside) *target = distance;
}
