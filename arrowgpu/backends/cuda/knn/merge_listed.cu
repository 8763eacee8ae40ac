// Folds the rows that a direct search listed into each query's answer. One block a query.
#include "topk/best_rows.cuh"

struct MergeArgs {
  const double* listed_distances;
  const int* listed_positions;
  int* listed_counts;
  int* hit_counts;
  double* limits;
  int* limit_positions;
  unsigned char* spill;
  double* distances;
  long long* positions;
  int first;  // the range's start; the first range's lists are full, with NaN for rows left out
  int capacity;
  int k;
  int room;
};

// A distance that at least k of the listed rows are within: the k-th of the threads' least. Spares most sorting.
__device__ inline double cut_off(const double* distances, int count, int k) {
  __shared__ double least[256], cut;
  if (k > blockDim.x / 2 || count <= blockDim.x) return INF_D;
  double mine = INF_D;
#pragma unroll 8
  for (int i = threadIdx.x; i < count; i += blockDim.x) mine = fmin(mine, distances[i]);
  least[threadIdx.x] = mine;
  __syncthreads();
  int rank = 0;
  for (int other = 0; other < blockDim.x; ++other)
    rank += least[other] < mine || (least[other] == mine && other < threadIdx.x);
  if (rank == k - 1) cut = mine;
  __syncthreads();
  return cut;
}

extern "C" __global__ void __launch_bounds__(256) merge_listed(const MergeArgs a) {
  const long long query = blockIdx.x, list = query * a.capacity;
  const int listed = a.first ? a.listed_counts[query] : a.capacity, hits = a.hit_counts[query];
  BestRows best(a.k, a.room, a.spill);
  best.resume(a.distances + query * a.k, a.positions + query * a.k, hits);
  const double cut = cut_off(a.listed_distances + list, listed, a.k);
  best.offer(
      listed,
      [&](int i, double& distance, int& position) {
        distance = a.listed_distances[list + i];
        if (!(distance <= cut)) return false;
        position = a.listed_positions[list + i];
        return best.would_keep(distance, position);
      },
      [](double&, int&) {});
  best.write(a.distances + query * a.k, a.positions + query * a.k);
  if (threadIdx.x) return;
  a.listed_counts[query] = 0;
  a.hit_counts[query] = best.settled;
  if (best.full()) a.limits[query] = best.farthest(), a.limit_positions[query] = best.positions[a.k - 1];
}
