// The steps of knn/rerank.cu for rows on the host, which are fetched between them. One block a query.
#include "scan/quantized_layout.cuh"
#include "topk/best_rows.cuh"
#include "topk/distance.cuh"
#include "topk/select.cuh"

struct FetchedArgs {
  const Candidate* candidates;
  const int* candidate_counts;
  const int* row_positions;
  const double* queries;
  const QueryBounds* query_bounds;
  const ScoreMap* score_maps;
  unsigned char* states;
  int* hit_counts;
  float* firsts;  // the least upper bound of the first round
  int* spans;     // [query][2]: its start and end in `wanted`
  int* wanted;    // the positions to fetch
  unsigned long long* wanted_count;
  const Value* rows;  // those from item `first_fetched` of `wanted`
  int* any_trouble;
  unsigned char* spill;
  double* distances;
  long long* positions;
  double radius;
  int most_wanted;
  int first_fetched;
  int fetched;
  int round;
  int first_round;
  int capacity;
  int width;
  int metric;
  int k;
  int room;
};

__device__ inline double score_to_beat(const FetchedArgs& a, long long query) {
  const double limit = a.hit_counts[query] == a.k ? fmin(a.distances[query * a.k + a.k - 1], a.radius) : a.radius;
  return least_score(a.score_maps[query], limit, a.metric);
}

// Round 0 wants the most promising candidates, and round 1 the others that could still be hits.
extern "C" __global__ void choose_fetched(const FetchedArgs a) {
  __shared__ long long start;
  __shared__ int listed;
  const long long query = blockIdx.x;
  const Candidate* candidates = a.candidates + query * a.capacity;
  const bool overflowed = a.candidate_counts[query] > a.capacity, open = a.states[query] == OPEN;
  const int count = open && !overflowed ? a.candidate_counts[query] : 0;
  float from = -INF_F, below = __int_as_float(0x7fc00000);
  if (a.round) from = __double2float_rd(score_to_beat(a, query)), below = a.firsts[query];
  else if (count > a.first_round) from = kth_largest([&](int i) { return candidates[i].upper; }, count, a.first_round);
  const auto is_wanted = [&](int i) { return i < count && candidates[i].upper >= from && !(candidates[i].upper >= below); };

  int size = 0;
  for (int first = 0; first < count; first += blockDim.x) size += __syncthreads_count(is_wanted(first + threadIdx.x));
  if (threadIdx.x == 0) start = atomicAdd(a.wanted_count, (unsigned long long)size), listed = 0;
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    const long long place = is_wanted(i) ? start + atomicAdd(&listed, 1) : a.most_wanted;
    if (place < a.most_wanted) a.wanted[place] = a.row_positions[candidates[i].slot];
  }
  if (threadIdx.x) return;
  const bool fits = !size || start + size <= a.most_wanted;
  a.spans[2 * query] = fits && size ? start : 0, a.spans[2 * query + 1] = fits && size ? start + size : 0;
  if (open && (overflowed || !fits)) a.states[query] = DEFERRED;
  if (!a.round) a.firsts[query] = from, a.hit_counts[query] = 0;
}

extern "C" __global__ void __launch_bounds__(256, 3) rank_fetched(const FetchedArgs a) {
  const long long query = blockIdx.x;
  const int first = max(a.spans[2 * query], a.first_fetched), end = min(a.spans[2 * query + 1], a.first_fetched + a.fetched);
  if (first >= end) return;
  BestRows best(a.k, a.room, a.spill);
  best.resume(a.distances + query * a.k, a.positions + query * a.k, a.hit_counts[query]);
  best.offer(
      end - first, [&](int i, double&, int& item) { return item = first + i, true; },
      [&](double& distance, int& item) {
        const Value* row = a.rows + (long long)(item - a.first_fetched) * a.width;
        prefetch(row, a.width);
        distance = to_distance(row_sums(row, a.queries + query * a.width, a.width, a.metric), a.metric);
        item = a.wanted[item];
      });
  best.write(a.distances + query * a.k, a.positions + query * a.k);
  if (threadIdx.x == 0) a.hit_counts[query] = best.settled;
}

// The scan left out only rows that score below its threshold, which was a guess until now.
extern "C" __global__ void prove_fetched(const FetchedArgs a) {
  const long long query = blockIdx.x;
  if (threadIdx.x == 0) {
    if (a.states[query] == OPEN && !(score_to_beat(a, query) >= a.query_bounds[query].threshold)) a.states[query] = DEFERRED;
    if (a.states[query] >= DEFERRED) *a.any_trouble = 1;
  }
  __syncthreads();
  for (long long at = query * a.k + threadIdx.x; at < (query + 1) * a.k; at += blockDim.x)
    if (at - query * a.k >= a.hit_counts[query] || !(a.distances[at] <= a.radius)) a.distances[at] = NAN_D, a.positions[at] = -1;
}
