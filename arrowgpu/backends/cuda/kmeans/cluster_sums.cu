// Keeps each cluster's fixed-point sums (backends/fixed_point.py) in step with the labels, from the rows that moved.
//
// Dense rows' moves are first sorted by cluster, so that a run of them adds up in registers and few atomic
// additions remain. Bound by reading each such row twice: as it leaves, and as it joins.
#include "kmeans/cluster_rows.cuh"

struct ClusterSumsArgs : ClusterRowsArgs {
  const double* factors;
  long long* sums;
  int* summed;       // the labels that the sums hold
  unsigned* counts;  // [clusters][copies] and one for `is_last_of`, all zeros
  unsigned* places;  // [clusters][copies], and then the number of moves
  int* moves;        // pairs: the row, complemented if it leaves, and the cluster
  double radix;
  int clusters;
  int copies;  // of each counter, so that few clusters do not mean few addresses
  int limbs;
};

__device__ inline double for_next_limb(double term, double radix) { return (term - rint(term)) * radix; }

__device__ inline void add_digits(const ClusterSumsArgs& a, int limb, int cluster, long long dimension, long long sum) {
  long long* target = a.sums + ((long long)limb * a.clusters + cluster) * (a.width + 1) + dimension;
  if (sum) atomicAdd((unsigned long long*)target, (unsigned long long)sum);
}

#if SPARSE

// One warp a row.
extern "C" __global__ void add_sparse_moves(const ClusterSumsArgs a) {
  const long long at = global_warp();
  if (at >= a.count) return;
  const int joined = a.labels[at], left = a.summed[at];
  if (joined == left) return;
  const ClusterRow row(a, at);
  const double weight = weight_of(a, at), unit = a.units[at];
  for (long long i = lane_id(); i <= row.length; i += 32) {
    const long long dimension = i < row.length ? row.dimension(i) : a.width;
    double term = (i < row.length ? widen(row.values[i]) * unit : 1) * weight * a.factors[dimension];
    for (int limb = 0; limb < a.limbs; ++limb, term = for_next_limb(term, a.radix)) {
      const long long digit = __double2ll_rn(term);
      add_digits(a, limb, joined, dimension, digit);
      if (left >= 0) add_digits(a, limb, left, dimension, -digit);
    }
  }
  __syncwarp();
  if (lane_id() == 0) a.summed[at] = joined;
}

#else

__device__ inline int bucket_of(const ClusterSumsArgs& a, int cluster, long long row) {
  return cluster * a.copies + (int)(row >> 5) % a.copies;
}

// Blocks of 1,024 threads. The last to finish turns the counts into places.
extern "C" __global__ void count_moves(const ClusterSumsArgs a) {
  __shared__ unsigned warp_totals[32];
  for (long long at = global_thread(); at < a.count; at += 32 * all_warps()) {
    const int joined = a.labels[at], left = a.summed[at];
    if (joined == left) continue;
    atomicAdd(a.counts + bucket_of(a, joined, at), 1);
    if (left >= 0) atomicAdd(a.counts + bucket_of(a, left, at), 1);
  }
  const int buckets = a.clusters * a.copies, each = (buckets + 1023) / 1024;
  if (!is_last_of(gridDim.x, a.counts + buckets)) return;

  const int first = min(buckets, (int)threadIdx.x * each), end = min(buckets, first + each);
  unsigned mine = 0;
  for (int bucket = first; bucket < end; ++bucket) mine += __ldcg(a.counts + bucket);
  unsigned running = warp_sum_through(mine);
  if (lane_id() == 31) warp_totals[threadIdx.x >> 5] = running;
  __syncthreads();
  running -= mine;
  for (int warp = 0; warp < threadIdx.x >> 5; ++warp) running += warp_totals[warp];
  for (int bucket = first; bucket < end; ++bucket) {
    a.places[bucket] = running;
    running += __ldcg(a.counts + bucket);
    a.counts[bucket] = 0;
  }
  if (threadIdx.x == 1023) a.places[buckets] = running;
}

extern "C" __global__ void place_moves(const ClusterSumsArgs a) {
  const long long at = global_thread();
  if (at >= a.count) return;
  const int joined = a.labels[at], left = a.summed[at];
  if (joined == left) return;
  int2* moves = (int2*)a.moves;
  moves[atomicAdd(a.places + bucket_of(a, joined, at), 1)] = {(int)at, joined};
  if (left >= 0) moves[atomicAdd(a.places + bucket_of(a, left, at), 1)] = {~(int)at, left};
  a.summed[at] = joined;
}

constexpr int PER_LANE = 4, AT_ONCE = 8;

// A warp takes one limb of 128 dimensions of 32 moves, and with the first dimensions their weights.
extern "C" __global__ void __launch_bounds__(128, 5) add_moves(const ClusterSumsArgs a) {
  const long long moves = a.places[a.clusters * a.copies], pieces = (a.width - 1) / (32 * PER_LANE) + 1;
  for (long long item = global_warp(); item < (moves + 31) / 32 * pieces * a.limbs; item += all_warps()) {
    const long long first = item / (pieces * a.limbs) * 32, start = item % pieces * 32 * PER_LANE + lane_id();
    const int limb = item / pieces % a.limbs, count = min(moves - first, 32LL);
    const bool weighs = item % pieces == 0;
    const int2 move = ((const int2*)a.moves)[first + min(lane_id(), count - 1)];
    const int my_row = move.x < 0 ? ~move.x : move.x;
    const double my_weight = lane_id() >= count ? 0 : move.x < 0 ? -weight_of(a, my_row) : weight_of(a, my_row);
    const double my_scale = my_weight * a.units[my_row];
    double weight_term = my_weight * a.factors[a.width];
    for (int above = 0; above < limb; ++above) weight_term = for_next_limb(weight_term, a.radix);
    const long long my_weight_digit = __double2ll_rn(weight_term);

    // Past the last dimension a lane reads some other again, and adds nothing.
    double factors[PER_LANE];
    int steps[PER_LANE];
    long long sums[PER_LANE] = {}, weight_sum = 0;
    const Value* values = a.values + min(start, a.width - 1);
#pragma unroll
    for (int i = 0; i < PER_LANE; ++i) {
      const bool inside = start + 32 * i < a.width;
      factors[i] = inside ? a.factors[start + 32 * i] : 0, steps[i] = inside ? 32 * i : 0;
    }
    int cluster = __shfl_sync(ALL_LANES, move.y, 0);
    const auto flush = [&] {
#pragma unroll
      for (int i = 0; i < PER_LANE; ++i) add_digits(a, limb, cluster, start + 32 * i, sums[i]), sums[i] = 0;
      if (lane_id() == 0) add_digits(a, limb, cluster, a.width, weight_sum);
      weight_sum = 0;
    };
#pragma unroll 1
    for (int turn = 0; turn < count; turn += AT_ONCE) {
      Value loaded[AT_ONCE][PER_LANE];
#pragma unroll
      for (int m = 0; m < AT_ONCE; ++m) {
        const Value* row = values + __shfl_sync(ALL_LANES, my_row, turn + m) * a.width;
#pragma unroll
        for (int i = 0; i < PER_LANE; ++i) loaded[m][i] = row[steps[i]];
      }
#pragma unroll
      for (int m = 0; m < AT_ONCE; ++m) {
        const int next = __shfl_sync(ALL_LANES, move.y, turn + m);
        if (next != cluster) flush(), cluster = next;
        if (weighs) weight_sum += __shfl_sync(ALL_LANES, my_weight_digit, turn + m);
        const double scale = __shfl_sync(ALL_LANES, my_scale, turn + m);
        double terms[PER_LANE];
#pragma unroll
        for (int i = 0; i < PER_LANE; ++i) terms[i] = widen(loaded[m][i]) * scale * factors[i];
#pragma unroll 1
        for (int above = 0; above < limb; ++above) {
#pragma unroll
          for (int i = 0; i < PER_LANE; ++i) terms[i] = for_next_limb(terms[i], a.radix);
        }
#pragma unroll
        for (int i = 0; i < PER_LANE; ++i) sums[i] += __double2ll_rn(terms[i]);
      }
    }
    flush();
  }
}

#endif
