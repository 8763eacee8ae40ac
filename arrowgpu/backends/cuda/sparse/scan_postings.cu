// Each sparse query's k nearest rows, in float64, from posting lists.
//
// One block takes one query and one part of the column, a tile of rows at a time. It adds the query's terms
// one after another into the tile's dot products in shared memory, one thread a posting. A list names a row
// once, so no two threads meet, and each sum has the order of the terms whatever the batch. Each thread then
// screens 16 rows against the k-th distance so far, and the few that pass are ranked.
// Bound by the latency of reading each list's share of a tile, which the L2 cache mostly holds.
#include "topk/best_rows.cuh"
#include "topk/distance.cuh"
#include "sparse/postings.cuh"

constexpr int SCAN_THREADS = 256, ROWS_EACH = POSTING_TILE / SCAN_THREADS, TERMS_AT_ONCE = 128, LOADS = 4;
// More than underflow can take from any sum.
constexpr double UNDERFLOW_SLACK = 1e-300;

struct ScanPostingsArgs {
  const Index* row_offsets;
  const Index* row_terms;
  const Value* row_weights;
  const double* row_squared;
  const double* row_inverse;
  const int* list_positions;
  const Value* list_weights;
  const bool* allowed;  // null for every row
  const long long* row_groups;  // null without groups
  const long long* query_groups;
  const long long* query_offsets;
  const double* query_squared;
  const long long* query_terms;
  const double* query_weights;
  const long long* list_starts;
  const int* list_sizes;
  const int* splits;  // null if the table would not fit, and then the lists are searched here
  unsigned char* spill;
  double* distances;  // a row for each block
  long long* positions;
  double radius;
  long long longest_row;
  int row_count;
  int tiles;
  int parts;
  int metric;
  int k;
  int room;
};

struct SparseQuery {
  long long first, end, group;
  double squared;
  double rounding_share;  // proved in backends/postings.py
};

// The share of one tile in each of some terms' lists.
struct TermShares {
  long long starts[TERMS_AT_ONCE];
  double weights[TERMS_AT_ONCE];
  int sizes[TERMS_AT_ONCE];
};

// A sum starts as -0, which no sum is once a term has been added to it.
__device__ inline double no_terms() { return __longlong_as_double(1ULL << 63); }
__device__ inline bool has_terms(double sum) { return (unsigned long long)__double_as_longlong(sum) != 1ULL << 63; }

__device__ inline int split_at(const ScanPostingsArgs& a, long long entry, int tile) {
  if (a.splits) return a.splits[entry * (a.tiles + 1) + tile];
  return count_below(a.list_positions + a.list_starts[entry], a.list_sizes[entry], tile * POSTING_TILE);
}

__device__ inline void add_list(
    double* sums, const int* positions, const Value* weights, int size, double query_weight, int first_row) {
  for (int first = threadIdx.x; first < size; first += LOADS * SCAN_THREADS) {
    int rows[LOADS];
    Value loaded[LOADS];
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      const int posting = min(first + i * SCAN_THREADS, size - 1);
      rows[i] = positions[posting], loaded[i] = weights[posting];
    }
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      const double weight = widen(loaded[i]);
      if (first + i * SCAN_THREADS >= size || weight == 0) continue;
      double& sum = sums[rows[i] - first_row];
      // Adding 0 turns the -0 of a product that underflowed into +0.
      sum = __dadd_rn(fma(weight, query_weight, sum), 0.0);
    }
  }
}

// Returns whether any list reaches the tile. Every write to `sums` has a barrier before it and after it.
__device__ inline bool add_terms(
    const ScanPostingsArgs& a, const SparseQuery& query, int tile, TermShares& shares, double* sums) {
  bool reached = false;
  for (long long first = query.first; first < query.end; first += TERMS_AT_ONCE) {
    const int terms = (int)min((long long)TERMS_AT_ONCE, query.end - first);
    __syncthreads();
    if (threadIdx.x < terms) {
      const long long entry = first + threadIdx.x;
      const int before = split_at(a, entry, tile);
      shares.sizes[threadIdx.x] = split_at(a, entry, tile + 1) - before;
      shares.starts[threadIdx.x] = a.list_starts[entry] + before;
      shares.weights[threadIdx.x] = a.query_weights[entry];
    }
    __syncthreads();
    for (int term = 0; term < terms; ++term) {
      const int size = shares.sizes[term];
      if (!size) continue;
      const long long start = shares.starts[term];
      add_list(sums, a.list_positions + start, a.list_weights + start, size, shares.weights[term], tile * POSTING_TILE);
      reached = true;
      __syncthreads();
    }
  }
  return reached;
}

// No more than the direct sum of squared differences. NaN if the lengths overflowed.
__device__ inline double least_squared(const SparseQuery& query, double row_squared, double dot) {
  const double both = row_squared + query.squared;
  return (both - 2 * dot) - fma(both, query.rounding_share, UNDERFLOW_SLACK);
}

// A bit for each of this thread's rows that may be within `limit`. It takes no root and no quotient a row.
template <int METRIC>
__device__ inline unsigned screen_rows(
    const ScanPostingsArgs& a, const SparseQuery& query, const double* sums, int first_row, double limit) {
  // Both margins are many times the few roundings that part these forms from `to_distance`.
  if (METRIC == COSINE) limit = (1 - limit - 1e-13) * sqrt(query.squared);
  if (METRIC == EUCLIDEAN && a.metric == EUCLIDEAN) limit = limit * limit * (1 + 1e-15);
  const double* measures = METRIC == COSINE ? a.row_inverse : a.row_squared;
  unsigned passing = 0;
#pragma unroll 8
  for (int i = 0; i < ROWS_EACH; ++i) {
    const int cell = i * SCAN_THREADS + threadIdx.x, row = first_row + cell;
    const double dot = sums[cell], measure = METRIC == DOT ? 0 : measures[min(row, a.row_count - 1)];
    const bool passes = METRIC == DOT      ? has_terms(dot) & !(-dot > limit)
                        : METRIC == COSINE ? has_terms(dot) & (dot * measure >= limit)
                                           : !(least_squared(query, measure, dot) > limit);
    passing |= (unsigned)(passes & (row < a.row_count)) << i;
  }
  return passing;
}

// Clears the bits of the rows that the filter or the groups leave out.
__device__ inline unsigned in_scope(const ScanPostingsArgs& a, const SparseQuery& query, int first_row, unsigned passing) {
  if (!passing || !(a.allowed || a.row_groups)) return passing;
  unsigned admitted = 0;
#pragma unroll 8
  for (int i = 0; i < ROWS_EACH; ++i) {
    const int row = min(first_row + i * SCAN_THREADS + (int)threadIdx.x, a.row_count - 1);
    admitted |= (unsigned)((!a.allowed || a.allowed[row]) & (!a.row_groups || a.row_groups[row] == query.group)) << i;
  }
  return passing & admitted;
}

// The sum of squared differences over the terms of either, in ascending order.
__device__ inline double direct_squared(const ScanPostingsArgs& a, const SparseQuery& query, int row) {
  constexpr long long PAST_EVERY_TERM = 0x7fffffffffffffffLL;
  const long long row_end = a.row_offsets[row + 1];
  long long in_row = a.row_offsets[row], in_query = query.first;
  double total = 0;
  while (in_row < row_end || in_query < query.end) {
    const long long row_term = in_row < row_end ? (long long)a.row_terms[in_row] : PAST_EVERY_TERM;
    const long long query_term = in_query < query.end ? a.query_terms[in_query] : PAST_EVERY_TERM;
    double difference = 0;
    if (row_term <= query_term) difference = widen(a.row_weights[in_row++]);
    if (query_term <= row_term) difference -= a.query_weights[in_query++];
    total = fma(difference, difference, total);
  }
  return total;
}

// Offers the rows whose bits are set. `offer` gives cell i to thread i % SCAN_THREADS, which screened it.
__device__ inline void rank_rows(
    const ScanPostingsArgs& a, const SparseQuery& query, const double* sums, int first_row, unsigned passing,
    BestRows& best) {
  const bool by_differences = a.metric == EUCLIDEAN || a.metric == SQEUCLIDEAN;
  best.offer<true>(
      POSTING_TILE,
      [&](int cell, double& distance, int& position) {
        if (!(passing >> (cell / SCAN_THREADS) & 1)) return false;
        position = first_row + cell;
        const double dot = sums[cell], row_squared = a.row_squared[position];
        if (isnan(row_squared)) return false;
        // With no term in common, the direct sum is that of the two squared lengths. With one, this is
        // a lower bound (fmax drops a NaN), and the direct sum follows.
        const double total = !by_differences  ? dot
                             : has_terms(dot) ? fmax(least_squared(query, row_squared, dot), 0.0)
                                              : row_squared + query.squared;
        distance = to_distance({total, row_squared, query.squared}, a.metric);
        return distance <= a.radius && best.would_keep(distance, position);
      },
      [&](double& distance, int& position) {
        if (by_differences && has_terms(sums[position - first_row]))
          distance = to_distance({direct_squared(a, query, position), 0, 0}, a.metric);
      });
}

extern "C" __global__ void __launch_bounds__(SCAN_THREADS, 4) scan_postings(const ScanPostingsArgs a) {
  __shared__ double sums[POSTING_TILE];
  __shared__ TermShares shares;
  const int asked = blockIdx.x / a.parts, part = blockIdx.x % a.parts;
  SparseQuery query;
  query.first = a.query_offsets[asked], query.end = a.query_offsets[asked + 1];
  query.group = a.row_groups ? a.query_groups[asked] : 0;
  query.squared = a.query_squared[asked];
  query.rounding_share = (double)(a.longest_row + query.end - query.first + 4) / (1LL << 50);
  const bool usable = query.group != -1 && (a.metric == COSINE ? has_direction(query.squared) : !isnan(query.squared));
  const bool needs_terms = a.metric == COSINE || a.metric == DOT;

  for (int cell = threadIdx.x; cell < POSTING_TILE; cell += SCAN_THREADS) sums[cell] = no_terms();
  BestRows best(a.k, a.room, a.spill);
  double limit = a.radius;
  const int end_tile = usable ? (long long)a.tiles * (part + 1) / a.parts : 0;
  for (int tile = (long long)a.tiles * part / a.parts; tile < end_tile; ++tile) {
    const bool reached = add_terms(a, query, tile, shares, sums);
    if (needs_terms && !reached) continue;
    const int first_row = tile * POSTING_TILE;
    unsigned passing = a.metric == COSINE ? screen_rows<COSINE>(a, query, sums, first_row, limit)
                       : a.metric == DOT  ? screen_rows<DOT>(a, query, sums, first_row, limit)
                                          : screen_rows<EUCLIDEAN>(a, query, sums, first_row, limit);
    passing = in_scope(a, query, first_row, passing);
    if (__syncthreads_or(passing)) {
      // It ends with a barrier, after its last look at `sums`.
      rank_rows(a, query, sums, first_row, passing, best);
      if (best.full()) limit = fmin(a.radius, best.farthest());
    }
    if (reached)
      for (int cell = threadIdx.x; cell < POSTING_TILE; cell += SCAN_THREADS) sums[cell] = no_terms();
  }

  best.finish();
  // A row whose lower bound was within the radius may have proved to be outside it.
  const long long first_hit = (long long)blockIdx.x * a.k;
  best.write(a.distances + first_hit, a.positions + first_hit, a.radius);
}
