// The k nearest of each query's candidates, by their true distances. One block a query, one thread a row;
// bound by the reads of those rows.
#include "best_rows.cuh"
#include "distance.cuh"

struct RankCandidatesArgs {
  const Value* rows;
  const long long* starts;  // null if `rows` are the column; else they are candidates, and each query's start here
  const double* queries;
  const int* candidates;
  const int* counts;
  unsigned char* spill;
  double* distances;
  long long* positions;
  int* any_short;
  long long first_held;  // the candidates that `rows` hold, which may be only some of a query's
  long long held;
  int capacity;
  int width;
  int metric;
  int k;
  int room;
};

extern "C" __global__ void __launch_bounds__(256, 3) rank_candidates(const RankCandidatesArgs a) {
  const long long query = blockIdx.x, start = a.starts ? a.starts[query] - a.first_held : 0;
  const int count = a.counts[query] <= a.capacity ? a.counts[query] : 0;
  const long long first = max(-start, 0LL), end = a.starts ? min((long long)count, a.held - start) : count;
  // The first launch writes every line.
  if (a.first_held && first >= end) return;
  if (threadIdx.x == 0 && count < a.k) *a.any_short = 1;

  double* distances = a.distances + query * a.k;
  long long* positions = a.positions + query * a.k;
  BestRows best(a.k, a.room, a.spill);
  if (first) best.resume(distances, positions, min(first, (long long)a.k));
  best.offer(
      max(end - first, 0LL),
      [&](int i, double& distance, int& position) {
        position = a.candidates[query * a.capacity + first + i];
        const Value* row = a.rows + (a.starts ? start + first + i : position) * a.width;
        for (int at = 0; at < min(a.width * (int)sizeof(Value), 4096); at += 128)
          asm volatile("prefetch.global.L2 [%0];" ::"l"((const char*)row + at));
        distance = to_distance(row_sums(row, a.queries + query * a.width, a.width, a.metric), a.metric);
        return best.would_keep(distance, position);
      },
      [](double&, int&) {});
  best.write(distances, positions);
}
