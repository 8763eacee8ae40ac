// What is known of a column's cells, and how far rounding may have moved it (docs/internals/exactness.md).
//
// Every row of cell b lies within sqrt(squared_radii[b]) of its centre. Its squared distance to centre a, less that to
// its own, is at least margins[b][a], which is held as `ordered_bits`. Under cosine, rows have length 1.
#pragma once
#include "runtime/basics.cuh"

constexpr int MOST_CELLS = 512;

// Bounds on a squared distance, from the one that `centre_distances` gave.
struct Rounding {
  double share, least;

  __device__ Rounding(int width, int metric)
      : share(8 * (width + 8) * 0x1p-53), least((metric == COSINE ? 4 * share : 0) + 0x1p-1000) {}

  __device__ double above(double squared) const { return squared * (1 + share) + least; }
  __device__ double below(double squared) const { return fmax(squared * (1 - share) - least, 0.0); }
};
