// One pick of maximal marginal relevance for each query. One block a query, one thread a candidate; bound by
// reading the candidates' rows.
#include "topk/distance.cuh"

constexpr int WARPS = 4;

struct PickDiverseArgs {
  const Value* rows;
  const int* positions;    // [query][candidate], nearest first
  const double* to_query;  // likewise
  double* to_picks;        // likewise: to the nearest pick, or NaN where a candidate cannot be picked
  const double* last;      // the row of each query's last pick
  double* next;            // where this pick's goes
  long long* picks;        // [query][k]
  double weight;
  long long width;
  int candidates;
  int metric;
  int rank;
  int k;
};

extern "C" __global__ void __launch_bounds__(32 * WARPS) pick_diverse(const PickDiverseArgs a) {
  __shared__ RowStage stages[WARPS];
  __shared__ int picked;
  const long long query = blockIdx.x;
  const int* positions = a.positions + query * a.candidates;
  const double* to_query = a.to_query + query * a.candidates;
  double* to_picks = a.to_picks + query * a.candidates;

  for (int i = threadIdx.x; a.rank && i - lane_id() < a.candidates; i += blockDim.x) {
    const bool is_open = i < a.candidates && !isnan(to_picks[i]);
    if (!__any_sync(ALL_LANES, is_open)) continue;
    const Sums sums = warp_row_sums(
        stages[threadIdx.x >> 5], a.rows, positions[is_open ? i : 0], a.last + query * a.width, a.width, a.metric);
    if (is_open) to_picks[i] = fmin(to_picks[i], to_distance(sums, a.metric));
  }
  __syncthreads();
  if (threadIdx.x < 32) {
    const int best = !a.rank ? 0 : warp_argmin(a.candidates, [&](int i) {
      const double score = __dsub_rn(__dmul_rn(1 - a.weight, to_query[i]), __dmul_rn(a.weight, to_picks[i]));
      // Finite, so that an open candidate always wins.
      return isnan(to_picks[i]) ? INF_D : fmin(score, 1.7976931348623157e308);
    });
    if (threadIdx.x == 0) picked = max(best, 0);
  }
  __syncthreads();
  if (threadIdx.x == 0) a.picks[query * a.k + a.rank] = picked, to_picks[picked] = NAN_D;
  const Value* row = a.rows + positions[picked] * a.width;
  for (long long i = threadIdx.x; i < a.width; i += blockDim.x) a.next[query * a.width + i] = widen(row[i]);
}
