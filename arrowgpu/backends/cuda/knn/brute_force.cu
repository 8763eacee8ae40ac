// Search with no screen: every distance in float64, a range of rows at a time. A row is listed only if it
// beats its query's k-th from the ranges before, and `merge_listed` then folds the lists into the answer.
#include "topk/distance_tile.cuh"

struct DirectArgs {
  const Value* rows;
  const int* eligible;  // the positions to visit; null for all
  const double* queries;
  const double* limits;  // the k-th distance so far; the radius until a query has k hits
  const int* limit_positions;
  double* listed_distances;
  int* listed_positions;
  int* listed_counts;
  int* saw_unusable;
  long long width;
  int first;  // the range, in `eligible`
  int count;
  int query_count;
  int metric;
};

__device__ inline int position_of(const DirectArgs& a, int in_range) {
  return a.eligible ? a.eligible[a.first + in_range] : a.first + in_range;
}

__device__ __noinline__ bool all_finite(const Value* row, long long width) {
  for (long long i = 0; i < width; ++i)
    if (!is_number(widen(row[i]))) return false;
  return true;
}

__device__ inline void list_if_near(const DirectArgs& a, int query, int in_range, int position, Sums sums) {
  // NaN and inf always reach the sums, so a row needs a second look only when they are not finite.
  const bool usable = a.metric == COSINE ? has_direction(sums.row_squared)
                                         : is_number(sums.total) || all_finite(a.rows + position * a.width, a.width);
  if (!usable) *a.saw_unusable = 1;
  const double distance = to_distance(sums, a.metric);
  const double limit = __ldg(a.limits + query);
  const bool near = usable && !(distance > limit) && !(distance == limit && position > a.limit_positions[query]);
  // Nearly all of the first range is listed, so there each row has its own place.
  if (a.first && !near) return;
  const long long place = (long long)query * a.count + (a.first ? atomicAdd(a.listed_counts + query, 1) : in_range);
  a.listed_distances[place] = near ? distance : NAN_D;
  a.listed_positions[place] = position;
}

// Each variant compiles only the kernels that it is for, which shortens a first search.
#if !ALONE && !defined(IN_GROUPS)
// One thread a pair. Bound by reading the rows, once for each query.
extern "C" __global__ void __launch_bounds__(128, 6) direct_few(const DirectArgs a) {
  const int query = blockIdx.x % a.query_count, in_range = blockIdx.x / a.query_count * blockDim.x + threadIdx.x;
  __shared__ RowStage stages[4];
  const int position = position_of(a, min(in_range, a.count - 1));
  const double* asked = a.queries + query * a.width;
  const Sums sums = warp_row_sums(stages[threadIdx.x >> 5], a.rows, position, asked, a.width, a.metric);
  if (in_range < a.count) list_if_near(a, query, in_range, position, sums);
}
#endif

// One block takes 128 rows by 64 queries, one thread 8 by 4. Bound by the card's float64 arithmetic.
// The range counts from item `skipped` of `eligible`.
__device__ __forceinline__ void compare_tile(const DirectArgs& a, int first_query, int query_end, int first_row,
                                             int row_end, int skipped) {
  __shared__ __align__(16) SharedTile shared_tile;
  __shared__ double squared_lengths[TILE_ROWS + TILE_QUERIES];
  __shared__ int positions[TILE_ROWS];
  if (threadIdx.x < TILE_ROWS)
    positions[threadIdx.x] = position_of(a, skipped + min(first_row + (int)threadIdx.x, row_end - 1));
  __syncthreads();

  double totals[MY_ROWS][MY_QUERIES] = {};
  const auto row_at = [&](int tile_row) { return a.rows + positions[tile_row] * a.width; };
  const auto query_at = [&](int tile_row) { return a.queries + min(first_query + tile_row, query_end - 1) * a.width; };
  add_tile(totals, shared_tile, squared_lengths, row_at, query_at, a.width, a.metric);

  // Through the shared tile, a row at a time, so that one copy of the listing code serves all 32 sums.
  double* mine = &shared_tile[0][0] + threadIdx.x;
  __syncthreads();
#pragma unroll 1
  for (int i = 0; i < MY_ROWS; ++i) {
#pragma unroll
    for (int known = 0; known < MY_ROWS; ++known) {
#pragma unroll
      for (int j = 0; j < MY_QUERIES; ++j)
        if (known == i) *(volatile double*)(mine + j * THREADS) = totals[known][j];
    }
#pragma unroll(ALONE ? MY_QUERIES : 1)
    for (int j = 0; j < MY_QUERIES; ++j) {
      if (first_row + my_row(i) >= row_end || first_query + my_query(j) >= query_end) continue;
      const Sums sums = {mine[j * THREADS], squared_lengths[my_row(i)], squared_lengths[TILE_ROWS + my_query(j)]};
      list_if_near(a, first_query + my_query(j), first_row + my_row(i), positions[my_row(i)], sums);
    }
  }
}

#ifndef IN_GROUPS
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AT_ONCE) direct_many(const DirectArgs a) {
  const int query_tiles = (a.query_count + TILE_QUERIES - 1) / TILE_QUERIES;
  compare_tile(a, blockIdx.x % query_tiles * TILE_QUERIES, a.query_count, blockIdx.x / query_tiles * TILE_ROWS, a.count, 0);
}
#else
// `eligible` holds the rows group after group, and the range counts from each group's start.
struct GroupDirectArgs : DirectArgs {
  const int* tiles;  // for up to 64 queries of one group: their start and end, and the group's
  int tile_count;
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AT_ONCE) direct_in_groups(const GroupDirectArgs a) {
  const int4 tile = ((const int4*)a.tiles)[blockIdx.x % a.tile_count];
  const int first_row = blockIdx.x / a.tile_count * TILE_ROWS, row_end = min(a.count, tile.w - tile.z - a.first);
  if (first_row < row_end) compare_tile(a, tile.x, tile.y, first_row, row_end, tile.z);
}
#endif
