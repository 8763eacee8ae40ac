// The whole matrix of float64 distances, with the bits that search gives. One block takes 128 rows by 64
// others, as topk/distance_tile.cuh lays out. Bound by the card's float64 arithmetic.
#include "topk/distance_tile.cuh"

struct PairwiseArgs {
  Rows<Value> rows;
  const double* others;
  double* distances;
  long long width;
  long long count;
  long long other_count;
  int metric;
};

__device__ __noinline__ double finished(Sums sums, int metric) { return to_distance(sums, metric); }

extern "C" __global__ void __launch_bounds__(THREADS, 2) pairwise(const PairwiseArgs a) {
  __shared__ __align__(16) SharedTile shared_tile;
  __shared__ double squared_lengths[TILE_ROWS + TILE_QUERIES];
  const unsigned other_tiles = (a.other_count + TILE_QUERIES - 1) / TILE_QUERIES;
  const long long first_other = (long long)(blockIdx.x % other_tiles) * TILE_QUERIES;
  const long long first_row = (long long)(blockIdx.x / other_tiles) * TILE_ROWS;
  const int last_row = min(a.count - first_row, (long long)TILE_ROWS) - 1;
  const int last_other = min(a.other_count - first_other, (long long)TILE_QUERIES) - 1;

  double totals[MY_ROWS][MY_QUERIES] = {};
  const auto row_at = [&](int tile_row) { return a.rows[first_row + min(tile_row, last_row)]; };
  const auto other_at = [&](int tile_row) { return a.others + (first_other + min(tile_row, last_other)) * a.width; };
  add_tile(totals, shared_tile, squared_lengths, row_at, other_at, a.width, a.metric);
  __syncthreads();
#pragma unroll
  for (int i = 0; i < MY_ROWS; ++i) {
#pragma unroll
    for (int j = 0; j < MY_QUERIES; ++j) {
      if (my_row(i) > last_row || my_query(j) > last_other) continue;
      const Sums sums = {totals[i][j], squared_lengths[my_row(i)], squared_lengths[TILE_ROWS + my_query(j)]};
      a.distances[(first_row + my_row(i)) * a.other_count + first_other + my_query(j)] = finished(sums, a.metric);
    }
  }
}
