// Labels each row of a quantized copy whose nearest centre the float16 products decide, and lists the others: the
// search's portable scan, with a block for each tile of rows.
#include "kmeans/scan_centres.cuh"
#include "scan/scan_portable.cuh"

extern "C" __global__ void SCAN_BOUNDS scan_centres(const ScanCentresArgs a) {
  const int2 span = a.spans ? ((const int2*)a.spans)[a.tile_cells[blockIdx.x]] : int2{0, a.centre_tiles * TILE};
  scan_tiles<LabelEpilogue>(a, {(int)blockIdx.x * TILE, a.queries, span.x / TILE, span.y / TILE, 1});
}
