// The k nearest of each query's candidates, by their true distances. One block a query, one thread a row;
// bound by the reads of those rows.
#include "topk/best_rows.cuh"
#include "topk/distance.cuh"

struct RankCandidatesArgs {
  const Value* rows;
  const int* held;  // null if `rows` are the column; else their ascending positions, and others are left for later
  const double* queries;
  const int* candidates;
  const int* counts;
  unsigned char* spill;
  double* distances;
  long long* positions;
  int* any_short;
  int held_count;
  int resumes;  // whether the results hold the hits among earlier rows
  int capacity;
  int width;
  int metric;
  int k;
  int room;
};

__device__ inline long long row_of(const RankCandidatesArgs& a, int position) {
  if (!a.held) return position;
  int low = 0;
  for (int high = a.held_count - 1; low < high;) {
    const int middle = low + (high - low) / 2;
    if (a.held[middle] < position) low = middle + 1;
    else high = middle;
  }
  return low;
}

extern "C" __global__ void __launch_bounds__(256, 3) rank_candidates(const RankCandidatesArgs a) {
  const long long query = blockIdx.x;
  const int count = a.counts[query] <= a.capacity ? a.counts[query] : 0;
  if (threadIdx.x == 0 && count < a.k) *a.any_short = 1;

  double* distances = a.distances + query * a.k;
  long long* positions = a.positions + query * a.k;
  BestRows best(a.k, a.room, a.spill);
  if (a.resumes) {
    int hits = 0;
    for (int first = 0; first < a.k; first += blockDim.x)
      hits += __syncthreads_count(first + threadIdx.x < a.k && positions[first + threadIdx.x] >= 0);
    best.resume(distances, positions, hits);
  }
  best.offer(
      count,
      [&](int i, double&, int& position) {
        position = a.candidates[query * a.capacity + i];
        return !a.held || (position >= a.held[0] && position <= a.held[a.held_count - 1]);
      },
      [&](double& distance, int& position) {
        const Value* row = a.rows + row_of(a, position) * a.width;
        prefetch(row, a.width);
        distance = to_distance(row_sums(row, a.queries + query * a.width, a.width, a.metric), a.metric);
      });
  best.write(distances, positions);
}
