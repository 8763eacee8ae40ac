// Multiplies up to 256 queries by some tiles of a quantized copy, and hands the sums to an epilogue.
//
// One thread feeds a ring of slabs by bulk copies. Four warpgroups, of 64 queries each, read every slab and
// run free of one another, so that one's epilogue overlaps the others' products. The queries stay in shared
// memory where they fit, and otherwise travel with each slab. Bound by the tensor cores from about 256
// queries, and below that by one read of the codes.
#pragma once
#include "runtime/hopper.cuh"
#include "scan/scan_epilogues.cuh"

constexpr int GROUPS = 4;
constexpr int GROUP_QUERIES = 64;
constexpr int BLOCK_QUERIES = GROUPS * GROUP_QUERIES;
constexpr int GROUP_BYTES = GROUP_QUERIES * SEGMENT_BYTES;
constexpr int MOST_STAGES = 12;

// Shared memory holds the resident queries, the ring, the warps' queues and the barriers: see scan.py.
struct Shared {
  unsigned queries, ring, queues, full, empty, queries_loaded;
  int query_slab_bytes, stage_bytes;

  template <class Args>
  __device__ Shared(const Args& a, unsigned base) {
    const int most_groups = min(GROUPS, (a.queries + GROUP_QUERIES - 1) / GROUP_QUERIES);
    query_slab_bytes = most_groups * GROUP_BYTES;
    stage_bytes = SLAB_BYTES + (a.queries_resident ? 0 : query_slab_bytes);
    queries = base;
    ring = queries + (a.queries_resident ? a.slabs * query_slab_bytes : 0);
    queues = ring + a.stages * stage_bytes;
    full = queues + 4 * most_groups * sizeof(ChunkQueue);
    empty = full + 8 * MOST_STAGES;
    queries_loaded = empty + 8 * MOST_STAGES;
  }
};

struct RingPlace {
  int stage = 0;
  unsigned parity = 0;

  __device__ void advance(int stages) {
    if (++stage == stages) stage = 0, parity ^= 1;
  }
};

template <class Args>
__device__ inline void copy_query_slab(
    const Args& a, const ScanWork& work, int groups, int slab, unsigned target, unsigned barrier) {
  for (int group = 0; group < groups; group += 2) {
    const long long tile = (unsigned)work.first_query / TILE + group / 2;
    const unsigned char* source = a.query_codes + (tile * a.slabs + slab) * SLAB_BYTES;
    bulk_copy(target + group * GROUP_BYTES, source, min(2, groups - group) * GROUP_BYTES, barrier);
  }
}

template <class Args>
__device__ inline void feed(const Args& a, const ScanWork& work, const Shared& shared, int groups) {
  if (a.queries_resident) {
    barrier_expect(shared.queries_loaded, a.slabs * groups * GROUP_BYTES);
    for (int slab = 0; slab < a.slabs; ++slab)
      copy_query_slab(a, work, groups, slab, shared.queries + slab * shared.query_slab_bytes, shared.queries_loaded);
  }
  RingPlace place;
  for (int tile = work.first_tile; tile < work.end_tile; tile += work.step) {
    for (int slab = 0; slab < a.slabs; ++slab, place.advance(a.stages)) {
      const unsigned stage = shared.ring + place.stage * shared.stage_bytes, full = shared.full + 8 * place.stage;
      barrier_wait(shared.empty + 8 * place.stage, place.parity ^ 1);
      barrier_expect(full, SLAB_BYTES + (a.queries_resident ? 0 : groups * GROUP_BYTES));
      bulk_copy(stage, a.row_codes + ((long long)tile * a.slabs + slab) * SLAB_BYTES, SLAB_BYTES, full);
      if (!a.queries_resident) copy_query_slab(a, work, groups, slab, stage + SLAB_BYTES, full);
    }
  }
}

template <class Epilogue, class Args>
__device__ inline void consume(const Args& a, const ScanWork& work, const Shared& shared, int warp, ChunkQueue* queue) {
  Epilogue epilogue(a, work.first_query + 16 * warp, queue);
  if (a.queries_resident) barrier_wait(shared.queries_loaded, 0);
  RingPlace place;
  Sum sums[SUMS];
  for (int tile = work.first_tile; tile < work.end_tile; tile += work.step) {
    const TileFacts facts(a, tile);
    unsigned in_use = 0;
    pin(sums);
#pragma unroll 1
    for (int slab = 0; slab < a.slabs; ++slab, place.advance(a.stages)) {
      const unsigned stage = shared.ring + place.stage * shared.stage_bytes;
      const unsigned queries =
          a.queries_resident ? shared.queries + slab * shared.query_slab_bytes : stage + SLAB_BYTES;
      const unsigned long long left = matrix_at(queries + warp / 4 * GROUP_BYTES), right = matrix_at(stage);
      barrier_wait(shared.full + 8 * place.stage, place.parity);
      begin_products();
#pragma unroll
      for (int step = 0; step < 4; ++step) multiply(sums, left + 2 * step, right + 2 * step, slab | step);
      commit_products();
      await_products<1>();
      if (slab && lane_id() == 0) barrier_arrive(in_use);
      in_use = shared.empty + 8 * place.stage;
    }
    await_products<0>();
    pin(sums);
    if (lane_id() == 0) barrier_arrive(in_use);
    epilogue.take(a, sums, facts);
  }
  epilogue.finish(a);
}

#define SCAN_BOUNDS __launch_bounds__(128 * (GROUPS + 1), 1)

template <class Epilogue, class Args>
__device__ __forceinline__ void scan_tiles(const Args& a, const ScanWork& work) {
  extern __shared__ __align__(1024) unsigned char memory[];
  const Shared shared(a, __cvta_generic_to_shared(memory));
  const int groups = min(GROUPS, (work.end_query - work.first_query - 1) / GROUP_QUERIES + 1);
  // Read from one lane, so that the compiler knows that it is the same for the whole warp.
  const int warp = __shfl_sync(ALL_LANES, threadIdx.x >> 5, 0);

  if (threadIdx.x == 0) {
    for (int stage = 0; stage < a.stages; ++stage) {
      barrier_init(shared.full + 8 * stage, 1);
      barrier_init(shared.empty + 8 * stage, 4 * groups);
    }
    barrier_init(shared.queries_loaded, 1);
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
  __syncthreads();

  if (warp >= 4 * GROUPS) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
    if (threadIdx.x == 128 * GROUPS) feed(a, work, shared, groups);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 112;");
    ChunkQueue* queues = (ChunkQueue*)(memory + (shared.queues - shared.queries));
    if (warp < 4 * groups) consume<Epilogue>(a, work, shared, warp, queues + warp);
  }
}
