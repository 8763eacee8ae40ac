// The scan of a search in which a query meets every row but those of its own component.
#include "knn/other_components.cuh"
#include "scan/scan.cuh"

struct BoruvkaScanArgs : ScanArgs {
  const int* slot_components;
  const int* query_components;
};

extern "C" __global__ void SCAN_BOUNDS scan(const BoruvkaScanArgs a) {
  scan_tiles<BoruvkaEpilogue>(a, share_of_grid(a, 0, a.tiles));
}
