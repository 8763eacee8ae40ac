// The epilogue of Boruvka's searches, in which a query meets every row but those of its own component.
#pragma once
#include "scan/scan_epilogues.cuh"

// `a` gives slot_components and query_components.
struct OwnComponent {
  static constexpr bool HIDES = true;
  int own[2];

  template <class Args>
  __device__ static int of(const Args& a, int query) { return a.query_components[owner_of(a, min(query, a.queries - 1))]; }

  template <class Args>
  __device__ void hide(const Args& a, Sum (&sums)[SUMS], int tile) const {
    const int4* components = (const int4*)(a.slot_components + (long long)tile * TILE) + 8 * (lane_id() & 3);
#pragma unroll
    for (int four = 0; four < 8; ++four) {
      const int4 loaded = __ldg(components + four);
      const int theirs[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
      for (int i = 0; i < 8; ++i)
        if (theirs[i >> 1] == own[i & 1]) sums[sum_index(i & 1, 4 * four + (i >> 1))] = NO_SUM;
    }
  }

  template <class Args>
  __device__ unsigned visible(const Args& a, int query, int first_slot) const {
    const int4* components = (const int4*)(a.slot_components + first_slot);
    const int4 low = __ldg(components), high = __ldg(components + 1);
    const int theirs[CHUNK] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}, hidden = of(a, query);
    unsigned bits = 0;
#pragma unroll
    for (int i = 0; i < CHUNK; ++i) bits |= (theirs[i] != hidden) << i;
    return bits;
  }
};

// Hides the rows of the query's component from EPILOGUE.
struct BoruvkaEpilogue {
  EPILOGUE inner;
  OwnComponent hidden;

  template <class Args>
  __device__ BoruvkaEpilogue(const Args& a, int warp_query, ChunkQueue* queue) : inner(a, warp_query, queue) {
#pragma unroll
    for (int q = 0; q < 2; ++q) hidden.own[q] = OwnComponent::of(a, warp_query + (lane_id() >> 2) + 8 * q);
  }

  template <class Args>
  __device__ void take(const Args& a, Sum (&sums)[SUMS], const TileFacts& facts) { inner.take(a, sums, facts, hidden); }

  template <class Args>
  __device__ void finish(const Args& a) { inner.finish(a, hidden); }
};
