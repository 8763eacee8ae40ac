// The scan of a search: every query against every tile.
#include "scan/scan.cuh"

extern "C" __global__ void SCAN_BOUNDS scan(const ScanArgs a) {
  scan_tiles<EPILOGUE>(a, share_of_grid(a, 0, a.tiles));
}
