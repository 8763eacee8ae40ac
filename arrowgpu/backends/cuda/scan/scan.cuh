// `scan_tiles<Epilogue>(a, tiles)` for the path being compiled, to be called by a kernel with SCAN_BOUNDS.
// It reads these of ScanArgs' fields: row_codes, tile_bounds, live, query_codes, queries, slabs, stages and
// queries_resident.
#pragma once
#if HOPPER
#include "scan/scan_hopper.cuh"
#else
#include "scan/scan_portable.cuh"
#endif
