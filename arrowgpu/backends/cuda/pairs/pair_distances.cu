// The distance between each row and its own query, with the bits that a search gives. One thread a pair.
#include "topk/distance.cuh"

struct PairDistancesArgs {
  const Value* rows;
  const double* queries;
  double* distances;
  long long count;
  long long width;
  int metric;
};

extern "C" __global__ void __launch_bounds__(128, 6) pair_distances(const PairDistancesArgs a) {
  const long long pair = global_thread();
  if (pair >= a.count) return;
  const Value* row = a.rows + pair * a.width;
  prefetch(row, a.width);
  a.distances[pair] = to_distance(row_sums(row, a.queries + pair * a.width, a.width, a.metric), a.metric);
}
