// One step of greedy k-means++ on a sample: keep the best of the last step's trials, draw new ones, and find what
// each would leave of the cost. Every block makes the same choices for itself, so a step is a single launch, and
// then measures its share of the rows. Bound by latency, and on a large sample by float32 arithmetic.
#include "kmeans/cluster_rows.cuh"

constexpr int TRIALS = 16, WARP_ROWS = 4;

struct NarrowSampleArgs : ClusterRowsArgs {
  float* sample;  // [count][4 * packs]
  double gain;
  int packs;
};

// The sample in float32, about the median of three of its rows. One warp a row.
extern "C" __global__ void narrow_sample(const NarrowSampleArgs a) {
  const long long at = global_warp();
  if (at >= a.count) return;
  for (long long i = lane_id(); i < 4LL * a.packs; i += 32) {
    const auto value = [&](long long row) {
      return i < a.width ? widen(a.values[row * a.width + i]) * a.units[row] : 0;
    };
    const double one = value(a.count / 4), other = value(a.count / 2), third = value(3 * a.count / 4);
    const double origin = fmax(fmin(one, other), fmin(fmax(one, other), third));
    a.sample[at * 4 * a.packs + i] = (value(at) - origin) * a.gain;
  }
}

// The last three arrays have two halves, which steps use by turns.
struct SpreadSeedsArgs {
  const float* sample;
  const double* weights;
  const double* dice;
  long long* chosen;
  float* nearest;  // [TRIALS][count]: each row's distance, were that trial kept
  double* costs;   // [TRIALS][gridDim.x]
  int* tried;      // [TRIALS]
  long long count;
  int packs;
  int block_rows;
  int step;  // from -1, which only adds up the weights, to `clusters`, which only keeps a trial
  int clusters;
};

constexpr int RUN = 4;

// For a whole warp: the item at which the running mass passes `target`, which becomes the remainder within it.
template <class Mass>
__device__ inline int item_at(double& target, int count, Mass mass_of) {
  int found = 0;
  for (int first = RUN * lane_id(); first - RUN * lane_id() < count; first += RUN * 32) {
    double masses[RUN], mine = 0;
#pragma unroll
    for (int i = 0; i < RUN; ++i) masses[i] = mass_of(min(first + i, count - 1));
#pragma unroll
    for (int i = 0; i < RUN; ++i) mine += masses[i] = first + i < count ? masses[i] : 0;
    const double running = warp_sum_through(mine);
    const double total = __shfl_sync(ALL_LANES, running, 31), below = __shfl_up_sync(ALL_LANES, running, 1);
    // The last item with any mass that starts at or before the target.
    int item = -1;
    double start = lane_id() ? below : 0, item_start = 0;
#pragma unroll
    for (int i = 0; i < RUN; start += masses[i++])
      if (masses[i] > 0 && start <= target) item = first + i, item_start = start;
    const unsigned lanes = __ballot_sync(ALL_LANES, item >= 0);
    if (lanes) found = __shfl_sync(ALL_LANES, item, 31 - __clz(lanes));
    if (lanes && target < total) {
      target -= __shfl_sync(ALL_LANES, item_start, 31 - __clz(lanes));
      break;
    }
    target -= total;
  }
  return found;
}

// For a whole warp: the distances from two rows, `first + 2 * (lane / TRIALS)` and the next, to trial `lane % TRIALS`.
__device__ inline float2 distances_to_trials(const SpreadSeedsArgs& a, int first, const volatile int* tried) {
  const auto pack_of = [&](long long row, int pack) { return __ldg((const float4*)a.sample + row * a.packs + pack); };
  float sums[WARP_ROWS * TRIALS] = {};
  for (int pack = lane_id(); pack < a.packs; pack += 32) {
    float4 rows[WARP_ROWS];
#pragma unroll
    for (int i = 0; i < WARP_ROWS; ++i) rows[i] = pack_of(min(first + i, (int)a.count - 1), pack);
#pragma unroll
    for (int trial = 0; trial < TRIALS; ++trial) {
      const float4 other = pack_of(tried[trial], pack);
#pragma unroll
      for (int i = 0; i < WARP_ROWS; ++i) {
        float& sum = sums[2 * (TRIALS * (i >> 1) + trial) + (i & 1)];
        const float4 gap = {rows[i].x - other.x, rows[i].y - other.y, rows[i].z - other.z, rows[i].w - other.w};
        sum = fmaf(gap.w, gap.w, fmaf(gap.z, gap.z, fmaf(gap.y, gap.y, fmaf(gap.x, gap.x, sum))));
      }
    }
  }
  // Each exchange halves the sums that a lane holds.
#pragma unroll
  for (int level = 0; level < 5; ++level) {
    const int half = 32 >> level;
    const bool upper = lane_id() & half / 2;
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      if (i >= half) continue;
      const float kept = upper ? sums[half + i] : sums[i], sent = upper ? sums[i] : sums[half + i];
      sums[i] = kept + __shfl_xor_sync(ALL_LANES, sent, half / 2);
    }
  }
  return {sums[0], sums[1]};
}

// A warp for each trial.
extern "C" __global__ void __launch_bounds__(32 * TRIALS) spread_seeds(const SpreadSeedsArgs a) {
  __shared__ double totals[TRIALS], warp_costs[TRIALS][TRIALS];
  __shared__ int tried[TRIALS];
  const int warp = threadIdx.x >> 5, trial = lane_id() % TRIALS, now = (a.step & 1) * TRIALS, before = TRIALS - now;
  const float* nearest = nullptr;

  if (a.step >= 0) {
    // The first centre has a single trial.
    const double die = a.dice[a.step && a.step < a.clusters ? (long long)a.step * TRIALS + warp : 0];
    double total = 0;
#pragma unroll 4
    for (int block = lane_id(); block < gridDim.x; block += 32) total += a.costs[(before + warp) * gridDim.x + block];
    total = warp_sum(total);
    if (lane_id() == 0) totals[warp] = total;
    __syncthreads();
    // Two rows that serve only each other tie but for rounding, which must not decide.
    const double least = -warp_max(-totals[trial]);
    const int best = max(0, __ffs(__ballot_sync(ALL_LANES, totals[trial] <= least * (1 + 1e-12))) - 1);
    if (a.step && global_thread() == 32 * TRIALS - 1) a.chosen[a.step - 1] = a.tried[before + best];
    if (a.step == a.clusters) return;

    nearest = a.nearest + (before + best) * a.count;
    double target = die * totals[best];
    const double* costs = a.costs + (before + best) * gridDim.x;
    const int first = a.block_rows * item_at(target, gridDim.x, [&](int block) { return costs[block]; });
    const int row = first + item_at(target, min(a.block_rows, (int)a.count - first),
                                    [&](int i) { return nearest[first + i] * a.weights[first + i]; });
    if (lane_id() == 0) tried[warp] = row;
    if (lane_id() == 0 && blockIdx.x == 0) a.tried[now + warp] = row;
    __syncthreads();
  }

  const int end = min((blockIdx.x + 1LL) * a.block_rows, a.count);
  double cost = 0;
  for (int first = blockIdx.x * a.block_rows + WARP_ROWS * warp; first < end; first += WARP_ROWS * TRIALS) {
    const float2 distances = a.step < 0 ? float2{1, 1} : distances_to_trials(a, first, tried);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = first + 2 * (lane_id() / TRIALS) + i, inside = min(row, end - 1);
      const float distance = fminf(a.step > 0 ? __ldg(nearest + inside) : INF_F, i ? distances.y : distances.x);
      const double weight = __ldg(a.weights + inside);
      if (row < end) a.nearest[(now + trial) * a.count + row] = distance, cost += weight * distance;
    }
  }
  cost += __shfl_xor_sync(ALL_LANES, cost, TRIALS);
  if (lane_id() < TRIALS) warp_costs[warp][trial] = cost;
  __syncthreads();
  if (threadIdx.x >= TRIALS) return;
  for (int other = 1; other < TRIALS; ++other) cost += warp_costs[other][trial];
  a.costs[(now + trial) * gridDim.x + blockIdx.x] = cost;
}
