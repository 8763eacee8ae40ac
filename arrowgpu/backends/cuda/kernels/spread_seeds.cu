// One step of greedy k-means++ on a sample: keep the best of the last step's trials, draw new ones, and find what
// each would leave of the cost. Every block makes the same choices for itself, so a step is a single launch, and
// then measures its share of the rows. Bound by latency, and on a large sample by float64 arithmetic.
#include "cluster_rows.cuh"

constexpr int TRIALS = 8, WARPS = 16, WARP_ROWS = 4;

// The last three arrays have two halves, which steps use by turns.
struct SpreadSeedsArgs : ClusterRowsArgs {
  const double* dice;
  long long* chosen;
  double* nearest;  // [TRIALS][count]: each row's distance, were that trial kept
  double* costs;    // [TRIALS][gridDim.x]
  int* tried;       // [TRIALS]
  int block_rows;
  int step;  // from -1, which only adds up the weights, to `clusters`, which only keeps a trial
  int clusters;
};

// For a whole warp: the item at which the running mass passes `target`, which becomes the remainder within it.
template <class Mass>
__device__ inline int item_at(double& target, int count, Mass mass_of) {
  int last_with_mass = 0;
  for (int first = 0; first < count; first += 32) {
    const double mass = first + lane_id() < count ? mass_of(first + lane_id()) : 0;
    double running = mass;
    for (int step = 1; step < 32; step <<= 1) {
      const double below = __shfl_up_sync(ALL_LANES, running, step);
      if (lane_id() >= step) running += below;
    }
    if (const unsigned past = __ballot_sync(ALL_LANES, mass > 0 && running > target)) {
      target -= __shfl_sync(ALL_LANES, running - mass, __ffs(past) - 1);
      return first + __ffs(past) - 1;
    }
    if (const unsigned some = __ballot_sync(ALL_LANES, mass > 0)) last_with_mass = first + 31 - __clz(some);
    target -= __shfl_sync(ALL_LANES, running, 31);
  }
  return last_with_mass;
}

// For a whole warp: lane l gets the distance from row `first + l / TRIALS` to trial `l % TRIALS`.
__device__ inline double distance_to_trial(const SpreadSeedsArgs& a, int first, const int* tried, const volatile double* trial_units) {
  const Value* lines[WARP_ROWS + TRIALS];
  double units[WARP_ROWS], sums[32] = {};
#pragma unroll
  for (int i = 0; i < WARP_ROWS + TRIALS; ++i) {
    const long long row = i < WARP_ROWS ? min(first + (long long)i, a.count - 1) : tried[i - WARP_ROWS];
    lines[i] = a.values + row * a.width;
    if (i < WARP_ROWS) units[i] = a.units[row];
  }
#pragma unroll 2
  for (int d = lane_id(); d < (int)a.width; d += 32) {
    double rows[WARP_ROWS];
#pragma unroll
    for (int i = 0; i < WARP_ROWS; ++i) rows[i] = __dmul_rn(widen(lines[i][d]), units[i]);
#pragma unroll
    for (int trial = 0; trial < TRIALS; ++trial) {
      const double other = __dmul_rn(widen(lines[WARP_ROWS + trial][d]), trial_units[trial]);
#pragma unroll
      for (int i = 0; i < WARP_ROWS; ++i)
        sums[TRIALS * i + trial] = fma(rows[i] - other, rows[i] - other, sums[TRIALS * i + trial]);
    }
  }
  // Each exchange halves the sums that a lane holds.
#pragma unroll
  for (int level = 0; level < 5; ++level) {
    const int half = 16 >> level;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      if (i >= half) continue;
      const bool upper = lane_id() & half;
      sums[i] = (upper ? sums[half + i] : sums[i]) + __shfl_xor_sync(ALL_LANES, upper ? sums[i] : sums[half + i], half);
    }
  }
  return sums[0];
}

extern "C" __global__ void __launch_bounds__(32 * WARPS) spread_seeds(const SpreadSeedsArgs a) {
  __shared__ double totals[TRIALS], trial_units[TRIALS], warp_costs[WARPS][TRIALS];
  __shared__ int tried[TRIALS];
  const int warp = threadIdx.x >> 5, now = (a.step & 1) * TRIALS, before = TRIALS - now;
  const double* nearest = nullptr;

  if (a.step >= 0) {
    if (warp < TRIALS) {
      double total = 0;
#pragma unroll 4
      for (int block = lane_id(); block < gridDim.x; block += 32) total += a.costs[(before + warp) * gridDim.x + block];
      total = warp_sum(total);
      if (lane_id() == 0) totals[warp] = total;
    }
    __syncthreads();
    double least = totals[0];
    for (int trial = 1; trial < TRIALS; ++trial) least = fmin(least, totals[trial]);
    // Two rows that serve only each other tie but for rounding, which must not decide.
    int best = 0;
    while (best + 1 < TRIALS && totals[best] > least * (1 + 1e-12)) ++best;
    if (a.step && global_thread() == 0) a.chosen[a.step - 1] = a.tried[before + best];
    if (a.step == a.clusters) return;

    nearest = a.nearest + (before + best) * a.count;
    if (warp < TRIALS) {
      // The first centre has a single trial.
      double target = a.dice[a.step ? (long long)a.step * TRIALS + warp : 0] * totals[best];
      const double* costs = a.costs + (before + best) * gridDim.x;
      int row = a.block_rows * item_at(target, gridDim.x, [&](int block) { return costs[block]; });
      row += item_at(target, min((long long)a.block_rows, a.count - row),
                     [&](int i) { return nearest[row + i] * weight_of(a, row + i); });
      if (lane_id() == 0) tried[warp] = row, trial_units[warp] = a.units[row];
      if (lane_id() == 0 && blockIdx.x == 0) a.tried[now + warp] = row;
    }
    __syncthreads();
  }

  const int end = min((blockIdx.x + 1LL) * a.block_rows, a.count), trial = lane_id() % TRIALS;
  double cost = 0;
  for (int first = blockIdx.x * a.block_rows + WARP_ROWS * warp; first < end; first += WARP_ROWS * WARPS) {
    const int row = min(first + lane_id() / TRIALS, end - 1);
    const double so_far = a.step > 0 ? nearest[row] : INF_D, weight = weight_of(a, row);
    const double distance = a.step < 0 ? 1 : fmin(so_far, distance_to_trial(a, first, tried, trial_units));
    if (first + lane_id() / TRIALS < end) a.nearest[(now + trial) * a.count + row] = distance, cost += weight * distance;
  }
  cost += __shfl_xor_sync(ALL_LANES, cost, 8);
  cost += __shfl_xor_sync(ALL_LANES, cost, 16);
  if (lane_id() < TRIALS) warp_costs[warp][trial] = cost;
  __syncthreads();
  if (threadIdx.x >= TRIALS) return;
  for (int other = 1; other < WARPS; ++other) cost += warp_costs[other][trial];
  a.costs[(now + trial) * gridDim.x + blockIdx.x] = cost;
}
