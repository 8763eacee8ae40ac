// Centres as the scan of rows reads them, and the lists of rows that it leaves undecided (docs/clustering.md).
//
// Their codes are float16 tiles as in screen_layout.cuh, centre j on line j % 128. Each has one word of facts,
// at that line's slot: half its squared length as a float, with the exponent of its codes' scale in the low byte.
#pragma once
#include "screen_layout.cuh"

// Zeroed before each assignment. RESIDUAL_SHARE holds a float: the largest residual over its centre's length.
enum Tally { CLOSE_ROWS, OPEN_ROWS, RESIDUAL_SHARE };
constexpr int CANDIDATES = 8;
constexpr float RESIDUAL_FLOOR = 0x1p-60f;

__device__ inline int slot_of_line(int line) { return 32 * (line >> 1 & 3) + 2 * (line >> 3) + (line & 1); }
__device__ inline float half_square_of(unsigned facts) { return __uint_as_float(facts); }
__device__ inline float scale_of(unsigned facts) { return fabsf(__uint_as_float(facts << 23)); }
