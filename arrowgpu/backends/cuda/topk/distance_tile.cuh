// The float64 sums between a tile of 128 rows and 64 queries, which pass through shared memory 16 dimensions
// at a time. One thread takes 8 rows by 4 queries. Bound by the card's float64 arithmetic.
#pragma once
#include "topk/distance.cuh"

constexpr int TILE_ROWS = 128, TILE_QUERIES = 64, DEPTH = 16, THREADS = 256;
constexpr int MY_ROWS = 8, MY_QUERIES = 4;

// A block that has a multiprocessor to itself takes twice the registers, and hides its own waits.
#ifndef ALONE
#define ALONE 0
#endif
constexpr int BLOCKS_AT_ONCE = ALONE ? 1 : 2, DEPTH_UNROLLED = ALONE ? DEPTH : 4;

// Rows, then queries, one dimension after another. The padding spreads a transposing store over the banks.
using SharedTile = double[DEPTH][TILE_ROWS + TILE_QUERIES + 2];

__device__ inline int my_row(int i) { return 32 * (i >> 1) + 2 * (threadIdx.x & 15) + (i & 1); }
__device__ inline int my_query(int j) { return MY_QUERIES * (threadIdx.x >> 4) + j; }

template <int METRIC>
__device__ inline void add_shared_tile(double (&totals)[MY_ROWS][MY_QUERIES], const SharedTile& shared_tile) {
#pragma unroll DEPTH_UNROLLED
  for (int d = 0; d < DEPTH; ++d) {
#pragma unroll
    for (int i = 0; i < MY_ROWS; ++i) {
#pragma unroll
      for (int j = 0; j < MY_QUERIES; ++j) {
        Sums sums = {totals[i][j]};
        add_term<METRIC>(sums, shared_tile[d][my_row(i)], shared_tile[d][TILE_ROWS + my_query(j)]);
        totals[i][j] = sums.total;
      }
    }
  }
}

// Adds to `totals`, and under cosine fills `squared_lengths`, rows first; a barrier must come before those are
// read. `row_at` and `query_at` give the address of each of the tile's rows. A thread that `adds` nothing only loads.
template <class RowAt, class QueryAt>
__device__ inline void add_tile(double (&totals)[MY_ROWS][MY_QUERIES], SharedTile& shared_tile, double* squared_lengths,
                                RowAt row_at, QueryAt query_at, long long width, int metric, bool adds = true) {
  double squared = 0;
  const int depth = threadIdx.x % DEPTH, first_tile_row = threadIdx.x / DEPTH;
  constexpr int ROWS_AT_ONCE = THREADS / DEPTH;
  // The next shared tile's values are on their way to these registers while this one is added up.
  Value loaded_rows[TILE_ROWS / ROWS_AT_ONCE];
  double loaded_queries[TILE_QUERIES / ROWS_AT_ONCE];
  const auto load = [&](long long start) {
    const long long column = min(start + depth, width - 1);
#pragma unroll
    for (int i = 0; i < TILE_ROWS / ROWS_AT_ONCE; ++i)
      loaded_rows[i] = row_at(first_tile_row + i * ROWS_AT_ONCE)[column];
#pragma unroll
    for (int i = 0; i < TILE_QUERIES / ROWS_AT_ONCE; ++i)
      loaded_queries[i] = query_at(first_tile_row + i * ROWS_AT_ONCE)[column];
  };
  load(0);
  for (long long start = 0; start < width; start += DEPTH) {
    // Zeros past the last dimension leave every sum as it is.
    const bool inside = start + depth < width;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < TILE_ROWS / ROWS_AT_ONCE; ++i)
      shared_tile[depth][first_tile_row + i * ROWS_AT_ONCE] = inside ? widen(loaded_rows[i]) : 0;
#pragma unroll
    for (int i = 0; i < TILE_QUERIES / ROWS_AT_ONCE; ++i)
      shared_tile[depth][TILE_ROWS + first_tile_row + i * ROWS_AT_ONCE] = inside ? loaded_queries[i] : 0;
    __syncthreads();
    load(start + DEPTH);

    if (metric == COSINE && threadIdx.x < TILE_ROWS + TILE_QUERIES)
      for (int d = 0; d < DEPTH; ++d) squared = fma(shared_tile[d][threadIdx.x], shared_tile[d][threadIdx.x], squared);
    if (!adds) continue;
    // Cosine's lengths were added just above, once a row rather than once a pair.
    with_terms(metric == COSINE ? DOT : metric, [&](auto terms) {
      if constexpr (decltype(terms)::value != COSINE) add_shared_tile<decltype(terms)::value>(totals, shared_tile);
    });
  }
  if (threadIdx.x < TILE_ROWS + TILE_QUERIES) squared_lengths[threadIdx.x] = squared;
}
