// The scan of a search by groups. Rows and queries both lie in the order of their groups, so a block needs
// only the tiles from its first query's group to its last one's.
#include "scan/scan.cuh"

struct GroupScanArgs : ScanArgs {
  const int* spans;  // [query][2]: its group's first slot, and the one past its last
};

// Hides the rows of other groups from EPILOGUE.
struct GroupEpilogue {
  EPILOGUE inner;
  int2 spans[2];

  __device__ GroupEpilogue(const GroupScanArgs& a, int warp_query, ChunkQueue* queue) : inner(a, warp_query, queue) {
#pragma unroll
    for (int q = 0; q < 2; ++q)
      spans[q] = ((const int2*)a.spans)[min(warp_query + (lane_id() >> 2) + 8 * q, a.queries - 1)];
  }

  __device__ static unsigned slots_before(int count) { return __funnelshift_lc(ALL_LANES, 0, max(count, 0)); }

  __device__ void take(const GroupScanArgs& a, Sum (&sums)[SUMS], const TileFacts& facts) {
    const int first_slot = facts.tile * TILE + 32 * (lane_id() & 3);
    unsigned own[2];
#pragma unroll
    for (int q = 0; q < 2; ++q) own[q] = slots_before(spans[q].y - first_slot) & ~slots_before(spans[q].x - first_slot);
    if (!__any_sync(ALL_LANES, own[0] | own[1])) return;
    if (__any_sync(ALL_LANES, ~(own[0] & own[1]))) {
#pragma unroll
      for (int i = 0; i < SUMS; ++i)
        if (!(own[i & 1] >> (i >> 1) & 1)) sums[sum_index(i & 1, i >> 1)] = NO_SUM;
    }
    inner.take(a, sums, facts);
  }

  __device__ void finish(const GroupScanArgs& a) { inner.finish(a); }
};

extern "C" __global__ void SCAN_BOUNDS scan(const GroupScanArgs a) {
  const int first = blockIdx.x * BLOCK_QUERIES, last = min(first + BLOCK_QUERIES, a.queries) - 1;
  scan_tiles<GroupEpilogue>(a, share_of_grid(a, a.spans[2 * first] / TILE, (a.spans[2 * last + 1] + TILE - 1) / TILE));
}
