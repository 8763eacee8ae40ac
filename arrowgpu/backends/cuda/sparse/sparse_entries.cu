// The small steps before a sparse search: each vector's length, each query term's posting list, and where
// each tile of rows starts in that list. One thread a result; all are bound by the latency of memory.
#include "sparse/postings.cuh"

struct MeasureSparseArgs {
  const Index* offsets;
  const Value* values;
  double* squared_lengths;  // NaN if the vector holds NaN or inf
  double* inverse_lengths;  // NaN too if it has no direction
  long long count;
};

// Summed in the order of the terms, as the scan sums products, so a row's cosine with itself is exactly 1.
extern "C" __global__ void measure_sparse(const MeasureSparseArgs a) {
  const long long vector = global_thread();
  if (vector >= a.count) return;
  const long long end = a.offsets[vector + 1];
  double squared = 0;
  bool finite = true;
#pragma unroll 4
  for (long long entry = a.offsets[vector]; entry < end; ++entry) {
    const double x = widen(a.values[entry]);
    finite &= isfinite(x);
    squared = fma(x, x, squared);
  }
  a.squared_lengths[vector] = finite ? squared : NAN_D;
  a.inverse_lengths[vector] = has_direction(squared) ? 1 / sqrt(squared) : NAN_D;
}

struct LookUpTermsArgs {
  const Index* indices;
  const Value* values;
  const long long* terms;
  const long long* list_offsets;
  long long* query_terms;
  double* query_weights;
  long long* list_starts;
  int* list_sizes;  // 0 for an explicit zero, and for a term that no row holds
  long long term_count;
  long long count;
};

extern "C" __global__ void look_up_terms(const LookUpTermsArgs a) {
  const long long entry = global_thread();
  if (entry >= a.count) return;
  const long long term = a.indices[entry], list = count_below(a.terms, a.term_count, term);
  const double weight = widen(a.values[entry]);
  const bool held = weight != 0 && list < a.term_count && a.terms[list] == term;
  a.query_terms[entry] = term, a.query_weights[entry] = weight;
  a.list_starts[entry] = a.list_offsets[list];
  a.list_sizes[entry] = held ? a.list_offsets[list + 1] - a.list_offsets[list] : 0;
}

struct SplitListsArgs {
  const int* list_positions;
  const long long* list_starts;
  const int* list_sizes;
  int* splits;  // a row of `edges` for each query entry
  long long count;
  int edges;  // one more than the tiles
};

extern "C" __global__ void split_lists(const SplitListsArgs a) {
  const long long cell = global_thread(), entry = cell / a.edges;
  if (entry >= a.count) return;
  const int first_row = (int)(cell % a.edges) * POSTING_TILE;
  a.splits[cell] = count_below(a.list_positions + a.list_starts[entry], a.list_sizes[entry], first_row);
}
