// How rows of tokens lie in a quantized copy, and the two sides of its bound (docs/internals/maxsim.md).
//
// Rows are sorted by length, and four neighbours make a bundle. A step holds 8 tokens of each of a bundle's rows,
// and a tile four steps. A row keeps to one quarter of each tile, so a thread of the scan meets it from end to end.
#pragma once
#include "scan/quantized_layout.cuh"

constexpr int BUNDLE_ROWS = 4, STEP_TOKENS = 8, TILE_STEPS = 4;
// A query's tokens are padded to whole warps of the scan.
constexpr int WARP_TOKENS = 16;

// A token is `scale` times its code plus a residual. The others are the row's largest, in code units.
struct RowFacts { double scale, residual, length; };

// A row's score is at most base + scale * row.scale * (sum + residual_weight * row.residual + length_weight * row.length).
// `scale` is NaN for a query that has no hits, and either is infinite where values are out of range.
struct QueryFacts { double scale, residual_weight, length_weight, base; };

// Where the i-th token that is not padding lies.
__device__ inline long long token_at(const int* members, int i) { return members ? members[i] : i; }
