// Each query against its own small group of rows, for all groups at once: first every distance, and then each
// query's best. One thread a row; bound by reading each group from the L2 cache once for each run of its queries.
#include "topk/best_rows.cuh"
#include "topk/distance.cuh"

constexpr int RUN = 8, CHUNK = 16;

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

template <int METRIC>
__device__ inline void measure_run(const GroupSearchArgs& a, const Value* row, const int* queries, int asking, int place) {
  Sums sums[RUN] = {};
  long long at = 0;
  if (((unsigned long long)a.rows | a.width * sizeof(Value)) % 16 == 0) {
    for (; at + CHUNK <= a.width; at += CHUNK) {
      union { uint4 bits[CHUNK / PER_PACK]; Value values[CHUNK]; } packs;
#pragma unroll
      for (int p = 0; p < CHUNK / PER_PACK; ++p) packs.bits[p] = load_now((const uint4*)(row + at) + p);
      double values[CHUNK];
#pragma unroll
      for (int i = 0; i < CHUNK; ++i) values[i] = widen(packs.values[i]);
#pragma unroll
      for (int q = 0; q < RUN; ++q) {
        if (q >= asking) break;
        const double2* query = (const double2*)(a.queries + queries[q] * a.width + at);
#pragma unroll
        for (int i = 0; i < CHUNK / 2; ++i) {
          const double2 pair = __ldg(query + i);
          add_term<METRIC>(sums[q], values[2 * i], pair.x), add_term<METRIC>(sums[q], values[2 * i + 1], pair.y);
        }
      }
    }
  }
  for (; at < a.width; ++at) {
    const double value = widen(row[at]);
#pragma unroll
    for (int q = 0; q < RUN; ++q)
      if (q < asking) add_term<METRIC>(sums[q], value, a.queries[queries[q] * a.width + at]);
  }
#pragma unroll
  for (int q = 0; q < RUN; ++q)
    if (q < asking) a.measured[queries[q] * a.longest + place] = distance_out_of_line(sums[q], a.metric);
}

// A block for each query in order. It works only if its query opens a run, which ends with its group or at a multiple of RUN.
extern "C" __global__ void __launch_bounds__(128, 4) measure_groups(const GroupSearchArgs a) {
  __shared__ int queries[RUN];
  const int first = blockIdx.x;
  const auto group_at = [&](int at) { return a.query_groups[a.query_order[at]]; };
  const long long group = group_at(first);
  if (group < 0 || (first % RUN && group_at(first - 1) == group)) return;
  const int next = first + threadIdx.x;
  const bool is_in_run = threadIdx.x < RUN - first % RUN && next < a.count && group_at(next) == group;
  if (is_in_run) queries[threadIdx.x] = a.query_order[next];
  const int asking = __syncthreads_count(is_in_run), size = a.offsets[group + 1] - a.offsets[group];
  for (int place = threadIdx.x; place < size; place += blockDim.x) {
    const Value* row = a.rows + a.members[a.offsets[group] + place] * a.width;
    with_terms(a.metric, [&](auto terms) { measure_run<decltype(terms)::value>(a, row, queries, asking, place); });
  }
}

// One block a query.
extern "C" __global__ void rank_groups(const GroupSearchArgs a) {
  const long long query = blockIdx.x, group = a.query_groups[query];
  const double radius = a.limits[query];
  BestRows best(a.k, a.room, a.spill);
  if (group >= 0 && radius != -INF_D) {
    const int* members = a.members + a.offsets[group];
    best.offer(
        a.offsets[group + 1] - a.offsets[group],
        [&](int i, double& distance, int& position) {
          position = members[i], distance = a.measured[query * a.longest + i];
          return distance <= radius && best.would_keep(distance, position);
        },
        [](double&, int&) {});
  }
  best.write(a.distances + query * a.k, a.positions + query * a.k);
}
