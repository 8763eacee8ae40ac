// Merges a round's candidates into each query's hits, and lowers its limit to the k-th. One block a query, one
// thread a row; bound by the reads of the few rows that the bound cannot rule out.
#include "knn/visits.cuh"
#include "topk/best_rows.cuh"
#include "topk/distance.cuh"
#include "topk/select.cuh"

struct RerankVisitsArgs {
  const Value* rows;
  const int* row_positions;
  const int* tile_cells;
  const double* queries;
  const int* visits;  // [query][cell]
  const ScoreMap* score_maps;
  const Candidate* candidates;
  int* candidate_counts;
  int* hit_counts;
  int* measured;
  double* limits;
  unsigned char* states;
  unsigned char* spill;
  double* distances;
  long long* positions;
  int capacity;
  int cells;
  int width;
  int metric;
  int k;
  int first_round;  // how many of the most promising candidates to rank before ruling out any
  int room;
  int resumes;  // whether an earlier round has written the results
};

extern "C" __global__ void __launch_bounds__(256, 3) rerank_visits(const RerankVisitsArgs a) {
  const long long query = blockIdx.x;
  const Candidate* candidates = a.candidates + query * a.capacity;
  const bool overflowed = a.candidate_counts[query] > a.capacity;
  // The first append that did not fit may have left a gap of up to seven.
  const int count = overflowed ? a.capacity - 7 : a.candidate_counts[query];
  if (!count && a.resumes) return;
  double limit = a.limits[query];
  BestRows best(a.k, a.room, a.spill);
  best.resume(a.distances + query * a.k, a.positions + query * a.k, a.hit_counts[query]);

  int measured = 0;
  if (count) {
    const auto map_of = [&](int i) { return a.score_maps[a.visits[query * a.cells + a.tile_cells[candidates[i].slot / TILE]]]; };
    // Each visit scores on a scale of its own. This brings them to one, only to choose an order.
    const ScoreMap common = map_of(0);
    const auto promise = [&](int i) {
      const ScoreMap map = map_of(i);
      return fmaxf((candidates[i].upper - map.base) * (common.slope / map.slope) + common.base, -INF_F);
    };
    const float first = count > a.first_round ? kth_largest(promise, count, a.first_round) : -INF_F;
    // An overflowed list is ranked only for a limit with which to try again.
#pragma unroll 1
    for (int round = 0; round < (overflowed || count <= a.first_round ? 1 : 2); ++round) {
      measured += best.offer(
          count,
          [&](int i, double&, int& position) {
            position = candidates[i].slot;
            if (!round) return promise(i) >= first;
            return candidates[i].upper >= least_score(map_of(i), limit, a.metric) && !(promise(i) >= first);
          },
          [&](double& distance, int& position) {
            position = a.row_positions[position];
            const Value* row = a.rows + (long long)position * a.width;
            prefetch(row, a.width);
            distance = to_distance(row_sums(row, a.queries + query * a.width, a.width, a.metric), a.metric);
          });
      if (best.full()) limit = fmin(limit, best.farthest());
    }
  }
  best.write(a.distances + query * a.k, a.positions + query * a.k, limit);
  int hits = 0;
  for (int at = threadIdx.x; at - threadIdx.x < best.settled; at += blockDim.x)
    hits += __syncthreads_count(at < best.settled && best.distances[at] <= limit);
  if (threadIdx.x) return;
  a.limits[query] = limit, a.hit_counts[query] = hits, a.candidate_counts[query] = 0;
  a.measured[query] += measured;
  if (overflowed && a.states[query] == OPEN) a.states[query] = DEFERRED;
}
