// The scan of a round of visits. A block takes some of one group's visits through a run of its cell's tiles.
#include "knn/other_components.cuh"
#include "scan/scan.cuh"

struct VisitScanArgs : ScanArgs {
  const int* items;  // [block][4]: its visits' start and end, and its tiles'
  const int* owners;
  const int* slot_components;  // read by scan_boruvka alone, as is the next
  const int* query_components;
};

// Padding has no owner and finds nothing.
__device__ inline int owner_of(const VisitScanArgs& a, int visit) { return max(a.owners[visit], 0); }

__device__ inline ScanWork item_of(const VisitScanArgs& a) {
  const int4 item = ((const int4*)a.items)[blockIdx.x];
  return {item.x, item.y, item.z, item.w, 1};
}

extern "C" __global__ void SCAN_BOUNDS scan(const VisitScanArgs a) { scan_tiles<EPILOGUE>(a, item_of(a)); }

extern "C" __global__ void SCAN_BOUNDS scan_boruvka(const VisitScanArgs a) { scan_tiles<BoruvkaEpilogue>(a, item_of(a)); }
