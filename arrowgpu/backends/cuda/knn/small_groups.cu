// Each query against its own small group of rows, for all groups at once. One block a query, one thread a
// row; bound by reading each group from the L2 cache once for each of its queries.
#include "topk/best_rows.cuh"
#include "topk/distance.cuh"

struct GroupSearchArgs {
  const Value* rows;
  const int* members;  // usable rows, group after group
  const long long* offsets;
  const long long* query_groups;  // -1 for none
  const long long* query_order;  // by group, so that a group is read from memory once
  const double* queries;
  const double* limits;  // the radius; -inf for an unusable query
  unsigned char* spill;
  double* distances;
  long long* positions;
  long long width;
  int metric;
  int k;
  int room;
};

extern "C" __global__ void __launch_bounds__(256, 3) small_groups(const GroupSearchArgs a) {
  const long long query = a.query_order[blockIdx.x], group = a.query_groups[query];
  const double radius = a.limits[query];
  BestRows best(a.k, a.room, a.spill);
  if (group >= 0 && radius != -INF_D) {
    const int* members = a.members + a.offsets[group];
    best.offer(
        a.offsets[group + 1] - a.offsets[group],
        [&](int i, double& distance, int& position) {
          position = members[i];
          const Value* row = a.rows + position * a.width;
          distance = to_distance(row_sums(row, a.queries + query * a.width, a.width, a.metric), a.metric);
          return distance <= radius && best.would_keep(distance, position);
        },
        [](double&, int&) {});
  }
  best.write(a.distances + query * a.k, a.positions + query * a.k);
}
