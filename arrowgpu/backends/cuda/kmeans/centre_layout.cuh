// Centres as the scan of rows reads them, and the rows that it leaves undecided (docs/internals/clustering.md).
//
// Their codes are float16 tiles as in scan/quantized_layout.cuh, centre j on row j % 128. Each has one word of facts,
// at `facts_at` that row's slot: half its squared length as a float, with its codes' exponent in the low byte.
// Where the rows have cells, each cell has its own list of centres, in tiles of its own, and `listed` names them.
#pragma once
#include "scan/quantized_layout.cuh"

// Zeroed before each assignment. RESIDUAL_SHARE holds a float: the largest residual over its centre's length.
enum Tally { UNDECIDED_ROWS, OPEN_ROWS, RESIDUAL_SHARE, LISTED_CENTRES };

// An undecided row has eight candidates: each a centre's slot, with WHOLE_GROUP added if any of the 32 slots
// around it might win, or one of the other two marks.
constexpr int CANDIDATES = 8, WHOLE_GROUP = 1 << 30, NO_CANDIDATE = -1, ANY_CENTRE = -2;
constexpr float RESIDUAL_FLOOR = 0x1p-60f;

// Between the slots and the rows of all the tiles.
__device__ inline int row_at_slot(int slot) { return slot / TILE * TILE + tile_row_of_slot(slot % TILE); }
__device__ inline int slot_at(int tile_row) {
  return tile_row / TILE * TILE + 32 * (tile_row >> 1 & 3) + 2 * (tile_row % TILE >> 3) + (tile_row & 1);
}

// A quad's four lanes read neighbouring words: the tensor cores leave the cache little time to serve them.
__device__ inline int facts_at(int slot) {
  return slot / TILE * TILE + 4 * (slot & 28) + 4 * (slot >> 5 & 3) + (slot & 3);
}

__device__ inline float half_square_of(unsigned facts) { return __uint_as_float(facts); }
__device__ inline float scale_of(unsigned facts) { return fabsf(__uint_as_float(facts << 23)); }

__device__ inline int centre_at(const int* listed, int row) { return listed ? listed[row] : row; }
