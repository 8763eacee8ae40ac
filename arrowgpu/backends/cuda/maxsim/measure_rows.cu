// The float64 MaxSim distance from a query, which is blockIdx.y, to each of its listed rows. One block a row at a
// time, as topk/distance_tile.cuh lays out; bound by the card's float64 arithmetic.
#include "maxsim/token_layout.cuh"
#include "topk/distance_tile.cuh"

struct MeasureTokenRowsArgs {
  const Value* tokens;
  const int* members;
  const int* offsets;
  const double* queries;
  const int* query_offsets;
  const int* query_starts;
  const int* listed;  // [query][place]
  const int* counts;
  const int* done;
  double* measured;
  long long places;
  int width;
  int most;
};

// A NaN stays, as it does in a sum.
__device__ inline double larger(double best, double x) { return x > best || isnan(x) ? x : best; }

extern "C" __global__ void __launch_bounds__(THREADS, 2) measure_rows(const MeasureTokenRowsArgs a) {
  __shared__ __align__(16) SharedTile shared_tile;
  __shared__ double unused[TILE_ROWS + TILE_QUERIES], maxima[TILE_QUERIES];
  const long long query = blockIdx.y;
  const int count = a.counts[query], done = a.done[query], asked = a.query_offsets[query + 1] - a.query_offsets[query];
  if (count - done > a.most) return;
  const double* queries = a.queries + (long long)a.query_starts[query] * a.width;

  for (int at = done + blockIdx.x; at < count; at += gridDim.x) {
    const int row = a.listed[query * a.places + at], end = a.offsets[row + 1];
    double score = 0;
    for (int first_query = 0; first_query < asked; first_query += TILE_QUERIES) {
      const int in_tile = min(asked - first_query, TILE_QUERIES);
      const auto query_at = [&](int t) { return queries + (long long)(first_query + min(t, in_tile - 1)) * a.width; };
      __syncthreads();
      if (threadIdx.x < TILE_QUERIES) maxima[threadIdx.x] = -INF_D;
      for (int first = a.offsets[row]; first < end; first += TILE_ROWS) {
        const auto token = [&](int t) { return a.tokens + token_at(a.members, first + min(t, end - first - 1)) * a.width; };
        double totals[MY_ROWS][MY_QUERIES] = {};
        add_tile(totals, shared_tile, unused, token, query_at, a.width, DOT, my_query(0) < in_tile);
#pragma unroll
        for (int j = 0; j < MY_QUERIES; ++j) {
          double best = totals[0][j];
#pragma unroll
          for (int i = 1; i < MY_ROWS; ++i) best = larger(best, totals[i][j]);
#pragma unroll
          for (int step = 8; step; step >>= 1) best = larger(best, __shfl_xor_sync(ALL_LANES, best, step));
          if (threadIdx.x % 16 == 0) maxima[my_query(j)] = larger(maxima[my_query(j)], best);
        }
      }
      __syncthreads();
      // In the tokens' order, so that a pair has the same bits in any batch.
      for (int t = 0; threadIdx.x == 0 && t < in_tile; ++t) score += maxima[t];
    }
    if (threadIdx.x == 0) a.measured[query * a.places + at] = to_distance({score}, DOT);
  }
}
