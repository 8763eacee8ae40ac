// How a quantized copy lies in memory, and the bound that goes with it (docs/internals/exactness.md).
//
// Codes are int8, or float16 where HALF is 1. They are cut into tiles of 128 vectors and slabs of 128
// bytes a vector: codes[tile][slab][row][128]. A segment's 16-byte chunks are swizzled as the tensor cores
// read them, so a plain copy of a slab into shared memory is ready to multiply.
#pragma once
#include "runtime/basics.cuh"

constexpr int TILE = 128;
constexpr int SEGMENT_BYTES = 128;
constexpr int SLAB_BYTES = TILE * SEGMENT_BYTES;

__device__ inline int chunk_offset(int tile_row, int chunk) { return tile_row * SEGMENT_BYTES + ((chunk ^ (tile_row & 7)) << 4); }

// A row's slot is its place in the quantized copy's order. Rows are dealt so that the 32 products that a thread
// receives for a query belong to 32 consecutive slots.
__device__ inline int tile_row_of_slot(int slot) { return 8 * ((slot & 31) >> 1) + 2 * (slot >> 5) + (slot & 1); }

// code / multiplier approximates a row. The others are the largest among the tile's rows, rounded up.
struct __align__(16) TileBounds { float multiplier, bias, residual, length; };

// Scores are in units of the query's codes. Rows whose upper bound reaches `threshold` are collected.
struct __align__(16) QueryBounds { float bias_weight, residual_weight, length_weight, threshold; };

// A row whose distance is at most d scores at least base - slope * d - rounding * |d|; d is squared
// under the euclidean metric.
struct ScoreMap { double base, slope, rounding; };

__device__ inline double least_score(ScoreMap map, double distance, int metric) {
  const double d = metric == EUCLIDEAN ? distance * fabs(distance) : distance;
  return fmax(map.base - map.slope * d - map.rounding * fabs(d), -INF_D);
}

struct __align__(8) Candidate { float upper; int slot; };

// What a group of sampled rows says of its best score: a cautious estimate and an upper bound.
struct __align__(8) Seed { float estimate, upper; };

__device__ inline float error_bound(QueryBounds query, TileBounds tile) {
  return __fmaf_ru(query.residual_weight, tile.residual, __fmul_ru(query.length_weight, tile.length));
}
