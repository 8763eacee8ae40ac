// Chooses the rows to measure, in two rounds, and ranks them. Blocks of 256 threads share the rows of a query,
// which is blockIdx.y; bound by reading a float for each query and row.
#include "maxsim/token_layout.cuh"
#include "topk/best_rows.cuh"
#include "topk/select.cuh"

struct ChooseRowsArgs {
  float* scores;              // [query][place]: the scan's sums, and then upper bounds, or NaN where a row is not eligible
  const RowFacts* row_facts;  // null where there was no scan
  const QueryFacts* query_facts;
  const int* order;
  const bool* allowed;
  const long long* row_groups;
  const long long* query_groups;
  float* seeds;       // [query][warp]
  float* floors;      // the least bound that the first round took
  float* thresholds;  // the least that can still win
  int* listed;        // [query][place]
  const double* measured;
  int* counts;
  int* done;
  int* any_left;
  unsigned char* spill;
  double* distances;
  long long* positions;
  double radius;
  long long places;
  int rows;
  int first_round;  // about how many rows to measure before ruling out any; at least k
  int k;
  int room;
  int round;
  int most;  // a query with more rows to measure is left for the host to decide on
};

__device__ inline float score_reaching(const QueryFacts& query, double distance) {
  return __double2float_rd(__dsub_rd(-distance, query.base));
}

extern "C" __global__ void bound_rows(const ChooseRowsArgs a) {
  const QueryFacts query = a.query_facts[blockIdx.y];
  const long long group = a.query_groups ? a.query_groups[blockIdx.y] : 0;
  float* scores = a.scores + blockIdx.y * a.places;
  float best = -INF_F;
#pragma unroll 4
  for (long long place = global_thread(); place < a.rows; place += gridDim.x * blockDim.x) {
    float upper = INF_F;
    if (a.row_facts && query.scale < INF_D) {
      const RowFacts row = a.row_facts[place];
      const double sum = scores[place] + query.residual_weight * row.residual + query.length_weight * row.length;
      if (row.scale < INF_D) upper = __double2float_ru(sum * query.scale * row.scale);
    }
    bool is_eligible = !isnan(query.scale) && group >= 0;
    if (a.allowed) is_eligible &= a.allowed[a.order[place]];
    if (a.row_groups) is_eligible &= a.row_groups[a.order[place]] == group;
    scores[place] = upper = is_eligible ? upper : __int_as_float(0x7fc00000);
    best = fmaxf(best, upper);
  }
  best = warp_max(best);
  if (lane_id() == 0) a.seeds[(long long)blockIdx.y * gridDim.x * (blockDim.x >> 5) + global_warp()] = best;
}

extern "C" __global__ void list_rows(const ChooseRowsArgs a) {
  const long long query = blockIdx.y;
  float from, below = __int_as_float(0x7fc00000);
  if (a.round) {
    from = a.thresholds[query], below = a.floors[query];
    if (from >= below) return;
  } else {
    const int seeds = gridDim.x * (blockDim.x >> 5);
    const float* own = a.seeds + query * seeds;
    from = seeds < a.first_round ? -INF_F : kth_largest([&](int i) { return own[i]; }, seeds, a.first_round);
    from = fmaxf(from, score_reaching(a.query_facts[query], a.radius));
    if (global_thread() == 0) a.floors[query] = from;
  }
#pragma unroll 4
  for (long long place = global_thread(); place < a.rows; place += gridDim.x * blockDim.x) {
    const float upper = a.scores[query * a.places + place];
    if (upper >= from && !(upper >= below)) a.listed[query * a.places + atomicAdd(a.counts + query, 1)] = a.order[place];
  }
}

// One block a query, which here is blockIdx.x.
extern "C" __global__ void rank_rows(const ChooseRowsArgs a) {
  const long long query = blockIdx.x;
  const int count = a.counts[query], waiting = count - a.done[query];
  if (waiting > a.most) {
    if (threadIdx.x == 0) *a.any_left = 1;
    return;
  }
  if (a.round && !waiting) return;
  BestRows best(a.k, a.room, a.spill);
  best.offer(
      count,
      [&](int i, double& distance, int& position) {
        distance = a.measured[query * a.places + i], position = a.listed[query * a.places + i];
        return best.would_keep(distance, position);
      },
      [](double&, int&) {});
  best.write(a.distances + query * a.k, a.positions + query * a.k, a.radius);
  if (threadIdx.x) return;
  a.thresholds[query] = score_reaching(a.query_facts[query], best.full() ? fmin(best.farthest(), a.radius) : a.radius);
  a.done[query] = count;
}
