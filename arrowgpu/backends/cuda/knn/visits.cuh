// A visit is one query's scan of a run of one cell's tiles (docs/internals/exactness.md).
//
// A cell's first 4, 16, 64, ... tiles are its levels. Each query takes a cell from one level to a higher one,
// and the visits of one cell between the same two levels are a group, which is scanned together.
#pragma once
#include "scan/quantized_layout.cuh"

constexpr int NO_VISIT = -1, TICKET_BITS = 20;

// Level l ends after 4^l tiles, and level 0 is none.
__device__ inline int level_of(int tile_in_cell) { return max(1, (33 - __clz(tile_in_cell)) / 2); }
