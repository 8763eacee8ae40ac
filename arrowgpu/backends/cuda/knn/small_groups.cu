// Each query against its own small group of rows, for all groups at once: first every distance, and then each
// query's best. One thread a row; bound by reading each group once for each run of its queries.
#include "topk/best_rows.cuh"
#include "topk/distance.cuh"

// A run's queries pass through shared memory a slab at a time, and a row through registers a chunk at a time.
constexpr int RUN = 16, SLAB = 128, CHUNK = 16;

struct GroupSearchArgs {
  const Value* rows;
  const int* members;  // usable rows, group after group
  const long long* offsets;
  const long long* query_groups;  // -1 for none
  const long long* query_order;  // by group
  const double* queries;
  const double* limits;  // the radius; -inf for an unusable query
  double* measured;      // [query][longest]
  unsigned char* spill;
  double* distances;
  long long* positions;
  long long width;
  long long longest;
  int count;
  int metric;
  int k;
  int room;
};

__device__ __noinline__ double distance_out_of_line(Sums sums, int metric) { return to_distance(sums, metric); }

struct Run {
  // The padding spreads the queries over the banks.
  __align__(16) double slab[RUN][SLAB + 2];
  double squared_lengths[RUN];
  int queries[RUN];
};

// Zeros past the last dimension leave every sum as it is.
__device__ inline void load_chunk(double (&values)[CHUNK], const Value* row, long long at, long long width, bool aligned) {
  if (aligned && at + CHUNK <= width) {
    union { uint4 bits[CHUNK / PER_PACK]; Value values[CHUNK]; } packs;
#pragma unroll
    for (int p = 0; p < CHUNK / PER_PACK; ++p) packs.bits[p] = load_now((const uint4*)(row + at) + p);
#pragma unroll
    for (int i = 0; i < CHUNK; ++i) values[i] = widen(packs.values[i]);
  } else {
#pragma unroll
    for (int i = 0; i < CHUNK; ++i) values[i] = at + i < width ? widen(row[at + i]) : 0;
  }
}

// The whole block calls this. A thread with no `row` only loads queries.
template <int METRIC>
__device__ inline void measure_run(const GroupSearchArgs& a, Run& run, int asking, const Value* row, int place) {
  const bool aligned = ((unsigned long long)a.rows | a.width * sizeof(Value)) % 16 == 0;
  // Cosine's lengths are added once a row or query, rather than once a pair.
  double totals[RUN] = {}, row_squared = 0, query_squared = 0;
  for (long long start = 0; start < a.width; start += SLAB) {
    const int depth = min((long long)SLAB, a.width - start);
    if (row) prefetch(row + start, depth);
    __syncthreads();
    for (int i = threadIdx.x; i < SLAB; i += blockDim.x) {
#pragma unroll 8
      for (int q = 0; q < asking; ++q) run.slab[q][i] = i < depth ? __ldg(a.queries + run.queries[q] * a.width + start + i) : 0;
    }
    __syncthreads();
    if (METRIC == COSINE && threadIdx.x < asking)
      for (int i = 0; i < depth; ++i) query_squared = fma(run.slab[threadIdx.x][i], run.slab[threadIdx.x][i], query_squared);
    for (int at = 0; row && at < depth; at += CHUNK) {
      double values[CHUNK];
      load_chunk(values, row, start + at, a.width, aligned);
#pragma unroll
      for (int i = 0; METRIC == COSINE && i < CHUNK; ++i) row_squared = fma(values[i], values[i], row_squared);
#pragma unroll
      for (int q = 0; q < RUN; ++q) {
        if (q >= asking) break;
        Sums sums = {totals[q]};
#pragma unroll
        for (int i = 0; i < CHUNK; ++i) add_term<METRIC == COSINE ? DOT : METRIC>(sums, values[i], run.slab[q][at + i]);
        totals[q] = sums.total;
      }
    }
  }
  if (threadIdx.x < asking) run.squared_lengths[threadIdx.x] = query_squared;
  __syncthreads();
#pragma unroll
  for (int q = 0; q < RUN; ++q) {
    if (row && q < asking)
      a.measured[run.queries[q] * a.longest + place] =
          distance_out_of_line({totals[q], row_squared, run.squared_lengths[q]}, a.metric);
  }
  __syncthreads();
}

// A block for each query in order. It works only if its query opens a run, as every RUN-th of a group's does.
extern "C" __global__ void __launch_bounds__(128, 4) measure_groups(const GroupSearchArgs a) {
  __shared__ Run run;
  const int first = blockIdx.x, next = first + threadIdx.x;
  const auto group_at = [&](int at) { return a.query_groups[a.query_order[at]]; };
  const long long group = group_at(first);
  if (group < 0) return;
  // How many whole runs of the group lie before this query, by bisection.
  int runs = 0;
  for (int most = first >= RUN && group_at(first - RUN) == group ? first / RUN : 0; runs < most;) {
    const int middle = (runs + most + 1) / 2;
    if (group_at(first - middle * RUN) == group) runs = middle;
    else most = middle - 1;
  }
  if (first > runs * RUN && group_at(first - runs * RUN - 1) == group) return;
  const bool is_in_run = threadIdx.x < RUN && next < a.count && group_at(next) == group;
  if (is_in_run) run.queries[threadIdx.x] = a.query_order[next];
  const int asking = __syncthreads_count(is_in_run), size = a.offsets[group + 1] - a.offsets[group];
  for (int done = 0; done < size; done += blockDim.x) {
    const int place = done + threadIdx.x;
    const Value* row = place < size ? a.rows + a.members[a.offsets[group] + place] * a.width : nullptr;
    with_terms(a.metric, [&](auto terms) { measure_run<decltype(terms)::value>(a, run, asking, row, place); });
  }
}

// One block a query.
extern "C" __global__ void rank_groups(const GroupSearchArgs a) {
  const long long query = blockIdx.x, group = a.query_groups[query];
  double radius = a.limits[query];
  BestRows best(a.k, a.room, a.spill);
  if (group >= 0 && radius != -INF_D) {
    const int* members = a.members + a.offsets[group];
    const int size = a.offsets[group + 1] - a.offsets[group];
    if (a.k == 1) {
      // Only the nearest and its ties need sorting.
      for (int i = lane_id(); i < size; i += 32) radius = min(radius, a.measured[query * a.longest + i]);
      radius = -warp_max(-radius);
    }
    best.offer(
        size,
        [&](int i, double& distance, int& position) {
          position = members[i], distance = a.measured[query * a.longest + i];
          return distance <= radius && best.would_keep(distance, position);
        },
        [](double&, int&) {});
  }
  best.write(a.distances + query * a.k, a.positions + query * a.k);
}
