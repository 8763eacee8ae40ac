// The epilogue of Boruvka's searches, in which a query meets every row but those of its own component.
#pragma once
#include "scan/scan_epilogues.cuh"

// Hides the rows of the query's component from EPILOGUE. `a` gives slot_components and query_components.
struct BoruvkaEpilogue {
  EPILOGUE inner;
  int own[2];

  template <class Args>
  __device__ BoruvkaEpilogue(const Args& a, int warp_query, ChunkQueue* queue) : inner(a, warp_query, queue) {
#pragma unroll
    for (int q = 0; q < 2; ++q)
      own[q] = a.query_components[owner_of(a, min(warp_query + (lane_id() >> 2) + 8 * q, a.queries - 1))];
  }

  template <class Args>
  __device__ void take(const Args& a, Sum (&sums)[SUMS], const TileFacts& facts) {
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

  template <class Args>
  __device__ void finish(const Args& a) { inner.finish(a); }
};
