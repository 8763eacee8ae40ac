// Turns a query's candidates into its exact answer, and proves it. One block a query, one thread a row;
// bound by the reads of the few rows that the bound cannot rule out.
#include "topk/best_rows.cuh"
#include "topk/distance.cuh"
#include "scan/quantized_layout.cuh"
#include "topk/select.cuh"

struct RerankArgs {
  const Value* rows;
  const int* row_positions;
  const double* queries;
  const QueryBounds* query_bounds;
  const ScoreMap* score_maps;
  const Candidate* candidates;
  const int* candidate_counts;
  unsigned char* states;
  int* measured;     // how many float64 distances each query took, or about would have
  int* any_trouble;  // set if a query is not proven, or took more than `usual` of them
  unsigned char* spill;
  double* distances;
  long long* positions;
  double radius;
  int capacity;
  int width;
  int metric;
  int k;
  int first_round;  // how many of the most promising candidates to rank before ruling out any; at least k
  int room;
  int usual;
};

// The score that a row needs to be within the radius and as near as the k-th found so far.
__device__ inline double score_to_beat(const RerankArgs& a, const BestRows& best) {
  return least_score(a.score_maps[blockIdx.x], best.full() ? fmin(best.farthest(), a.radius) : a.radius, a.metric);
}

extern "C" __global__ void __launch_bounds__(256, 3) rerank(const RerankArgs a) {
  const long long query = blockIdx.x;
  const Candidate* candidates = a.candidates + query * a.capacity;
  const int count = a.candidate_counts[query];
  const bool open = a.states[query] == OPEN;
  BestRows best(a.k, a.room, a.spill);

  bool proven = false;
  int measured = count > a.capacity ? 4 * min(a.capacity, 1 << 20) : 0;
  if (open && count <= a.capacity) {
    const auto upper = [&](int i) { return candidates[i].upper; };
    double from = count > a.first_round ? kth_largest(upper, count, a.first_round) : -INF_F, below = NAN_D;
#pragma unroll 1
    for (int round = 0; round < 2 && !(from >= below); ++round) {
      measured += best.offer(
          count,
          [&](int i, double&, int& position) {
            const Candidate candidate = candidates[i];
            position = candidate.slot;
            return candidate.upper >= from && !(candidate.upper >= below);
          },
          [&](double& distance, int& position) {
            position = a.row_positions[position];
            const Value* row = a.rows + (long long)position * a.width;
            prefetch(row, a.width);
            distance = to_distance(row_sums(row, a.queries + query * a.width, a.width, a.metric), a.metric);
          });
      below = from, from = score_to_beat(a, best);
    }
    // The scan left out only rows that score below its threshold, which was a guess until now.
    proven = from >= a.query_bounds[query].threshold;
  }
  best.write(a.distances + query * a.k, a.positions + query * a.k, a.radius);
  if (threadIdx.x) return;
  a.measured[query] = measured;
  if (open && !proven) a.states[query] = DEFERRED;
  if (a.states[query] >= DEFERRED || measured > a.usual) *a.any_trouble = 1;
}
