// The scan of a search in which a query meets every row but those of its own component.
#include "scan/scan.cuh"

struct BoruvkaScanArgs : ScanArgs {
  const int* slot_components;
  const int* query_components;
};

// Hides the rows of the query's component from EPILOGUE.
struct BoruvkaEpilogue {
  EPILOGUE inner;
  int own[2];

  __device__ BoruvkaEpilogue(const BoruvkaScanArgs& a, int warp_query, ChunkQueue* queue) : inner(a, warp_query, queue) {
#pragma unroll
    for (int q = 0; q < 2; ++q) own[q] = a.query_components[min(warp_query + (lane_id() >> 2) + 8 * q, a.queries - 1)];
  }

  __device__ void take(const BoruvkaScanArgs& a, Sum (&sums)[SUMS], const TileFacts& facts) {
    const int4* components = (const int4*)(a.slot_components + (long long)facts.tile * TILE) + 8 * (lane_id() & 3);
#pragma unroll
    for (int four = 0; four < 8; ++four) {
      const int4 loaded = __ldg(components + four);
      const int theirs[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
      for (int i = 0; i < 8; ++i)
        if (theirs[i >> 1] == own[i & 1]) sums[sum_index(i & 1, 4 * four + (i >> 1))] = NO_SUM;
    }
    inner.take(a, sums, facts);
  }

  __device__ void finish(const BoruvkaScanArgs& a) { inner.finish(a); }
};

extern "C" __global__ void SCAN_BOUNDS scan(const BoruvkaScanArgs a) { scan_tiles<BoruvkaEpilogue>(a, {0, a.tiles}); }
