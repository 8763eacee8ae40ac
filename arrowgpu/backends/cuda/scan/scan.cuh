// `scan_tiles<Epilogue>(a, work)` for the path being compiled, to be called by a kernel with SCAN_BOUNDS.
// It reads these of ScanArgs' fields: row_codes, tile_bounds, live, query_codes, queries, slabs, stages and
// queries_resident.
#pragma once
#if HOPPER
#include "scan/scan_hopper.cuh"
#else
#include "scan/scan_portable.cuh"
#endif

// A run of queries for each blockIdx.x, and every gridDim.y-th of these tiles for each blockIdx.y.
template <class Args>
__device__ inline ScanWork share_of_grid(const Args& a, int first_tile, int end_tile) {
  return {(int)blockIdx.x * BLOCK_QUERIES, a.queries, first_tile + (int)blockIdx.y, end_tile, (int)gridDim.y};
}
