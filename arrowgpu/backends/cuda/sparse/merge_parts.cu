// Each query's k nearest rows, from the k that it found in each part of the column.
// One block a query, one thread a hit. Bound by the barriers of sorting.
#include "topk/best_rows.cuh"

struct MergePartsArgs {
  const double* part_distances;
  const long long* part_positions;  // -1 fills a part with too few hits
  unsigned char* spill;
  double* distances;
  long long* positions;
  int listed;  // for each query: parts times k
  int k;
  int room;
};

extern "C" __global__ void __launch_bounds__(256) merge_parts(const MergePartsArgs a) {
  const long long query = blockIdx.x, list = query * a.listed;
  BestRows best(a.k, a.room, a.spill);
  best.offer(
      a.listed,
      [&](int i, double& distance, int& position) {
        distance = a.part_distances[list + i], position = (int)a.part_positions[list + i];
        return position >= 0 && best.would_keep(distance, position);
      },
      [](double&, int&) {});
  best.write(a.distances + query * a.k, a.positions + query * a.k);
}
