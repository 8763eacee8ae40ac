// Multiplies 128 queries by some tiles of a quantized copy, and hands the sums to an epilogue.
//
// Eight warps take 16 queries each, and the next slab is fetched while this one is multiplied. With TENSOR_CORES,
// shared-memory reads bound the kernel. Without, each thread forms the same sums with ordinary arithmetic, which bounds it.
#pragma once
#include "scan/scan_epilogues.cuh"

// As `stages_of` in plan.py.
#define ASYNC_COPIES (TENSOR_CORES && __CUDA_ARCH__ >= 800)

constexpr int THREADS = 256;
constexpr int BLOCK_QUERIES = TILE;
constexpr int STAGES = ASYNC_COPIES ? 2 : 1;

struct Stage { unsigned char queries[SLAB_BYTES], rows[SLAB_BYTES]; };

// Brings pairs of slabs to shared memory, for a whole block. Calls of `request` and `arrived` alternate.
struct SlabFeed {
  static constexpr int TURNS = SLAB_BYTES / 16 / THREADS;
  Stage* stages;

#if ASYNC_COPIES
  int next = 0;

  __device__ static void copy_slab(unsigned char* target, const unsigned char* source) {
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) {
      const int at = 16 * (turn * THREADS + threadIdx.x);
      const unsigned address = __cvta_generic_to_shared(target + at);
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(source + at) : "memory");
    }
  }

  __device__ void request(const unsigned char* queries, const unsigned char* rows) {
    copy_slab(stages[next].queries, queries), copy_slab(stages[next].rows, rows);
  }

  __device__ const Stage& arrived() {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
    next ^= 1;
    return stages[next ^ 1];
  }
#else
  // Older cards have room for one stage, so the next waits in registers.
  uint4 held[2][TURNS];

  __device__ void request(const unsigned char* queries, const unsigned char* rows) {
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) {
      held[0][turn] = __ldg((const uint4*)queries + turn * THREADS + threadIdx.x);
      held[1][turn] = __ldg((const uint4*)rows + turn * THREADS + threadIdx.x);
    }
  }

  __device__ const Stage& arrived() {
    __syncthreads();
#pragma unroll
    for (int turn = 0; turn < TURNS; ++turn) {
      ((uint4*)stages->queries)[turn * THREADS + threadIdx.x] = held[0][turn];
      ((uint4*)stages->rows)[turn * THREADS + threadIdx.x] = held[1][turn];
    }
    __syncthreads();
    return *stages;
  }
#endif
};

#if TENSOR_CORES

__device__ inline uint4 load_fragments(const unsigned char* segment_chunk) {
  uint4 f;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(f.x), "=r"(f.y), "=r"(f.z), "=r"(f.w)
               : "r"((unsigned)__cvta_generic_to_shared(segment_chunk)) : "memory");
  return f;
}

// 16 queries by 8 rows, over 32 bytes. Turing's instructions take half or a quarter of that.
__device__ inline void multiply(Sum* d, uint4 left, unsigned right_low, unsigned right_high) {
#if __CUDA_ARCH__ >= 800
#if HALF
#define MMA "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
#define SUM "+f"
#else
#define MMA "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"
#define SUM "+r"
#endif
  asm(MMA " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : SUM(d[0]), SUM(d[1]), SUM(d[2]), SUM(d[3])
      : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(right_low), "r"(right_high));
#else
  const auto over_16_bytes = [&](unsigned first_queries, unsigned last_queries, unsigned right) {
#if HALF
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(first_queries), "r"(last_queries), "r"(right));
#else
#pragma unroll
    for (int last = 0; last < 2; ++last)
      asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
          : "+r"(d[2 * last]), "+r"(d[2 * last + 1]) : "r"(last ? last_queries : first_queries), "r"(right));
#endif
  };
  over_16_bytes(left.x, left.y, right_low);
  over_16_bytes(left.z, left.w, right_high);
#endif
}

__device__ inline void multiply_slab(Sum (&sums)[SUMS], const Stage& stage, int first_tile_row) {
  const int lane = lane_id();
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    const uint4 left = load_fragments(stage.queries + chunk_offset(first_tile_row + (lane & 15), 2 * step + (lane >> 4)));
    const unsigned char* rows = stage.rows + chunk_offset((lane & 7) + 8 * (lane >> 4), 2 * step + (lane >> 3 & 1));
#pragma unroll
    for (int sixteen = 0; sixteen < 8; ++sixteen) {
      const uint4 right = load_fragments(rows + 16 * sixteen * SEGMENT_BYTES);
      multiply(sums + 8 * sixteen, left, right.x, right.y);
      multiply(sums + 8 * sixteen + 4, left, right.z, right.w);
    }
  }
}

#else

__device__ inline int add_products(int sum, unsigned left, unsigned right) {
#if __CUDA_ARCH__ >= 610
  return __dp4a((int)left, (int)right, sum);
#else
  for (int shift = 0; shift < 32; shift += 8) sum += (signed char)(left >> shift) * (signed char)(right >> shift);
  return sum;
#endif
}

__device__ inline float2 widen_pair(unsigned bits) {
  float2 wide;
  asm("{ .reg .f16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
      : "=f"(wide.x), "=f"(wide.y) : "r"(bits));
  return wide;
}

__device__ inline float add_products(float sum, unsigned left, unsigned right) {
  const float2 l = widen_pair(left), r = widen_pair(right);
  return fmaf(l.y, r.y, fmaf(l.x, r.x, sum));
}

__device__ inline void multiply_slab(Sum (&sums)[SUMS], const Stage& stage, int first_tile_row) {
#pragma unroll 1
  for (int chunk = 0; chunk < 8; ++chunk) {
    const unsigned char* queries = stage.queries + chunk_offset(first_tile_row + (lane_id() >> 2), chunk);
    const uint4 left[2] = {*(const uint4*)queries, *(const uint4*)(queries + 8 * SEGMENT_BYTES)};
#pragma unroll
    for (int slot = 0; slot < 32; ++slot) {
      const uint4 right = *(const uint4*)(stage.rows + chunk_offset(tile_row_of_slot(slot) + 2 * (lane_id() & 3), chunk));
#pragma unroll
      for (int q = 0; q < 2; ++q) {
        Sum& sum = sums[sum_index(q, slot)];
        sum = add_products(add_products(sum, left[q].x, right.x), left[q].y, right.y);
        sum = add_products(add_products(sum, left[q].z, right.z), left[q].w, right.w);
      }
    }
  }
}

#endif

#define SCAN_BOUNDS __launch_bounds__(THREADS, STAGES)

template <class Epilogue, class Args>
__device__ __forceinline__ void scan_tiles(const Args& a, const ScanWork& work) {
  extern __shared__ __align__(128) unsigned char memory[];
  Stage* stages = (Stage*)memory;
  const int warp = threadIdx.x >> 5, warp_query = work.first_query + 16 * warp;
  const bool has_queries = warp_query < work.end_query;
  Epilogue epilogue(a, warp_query, (ChunkQueue*)(stages + STAGES) + warp);

  SlabFeed feed{stages};
  const auto request = [&](int tile, int slab) {
    const long long query_tile = (unsigned)work.first_query / TILE;
    if (tile < work.end_tile)
      feed.request(a.query_codes + (query_tile * a.slabs + slab) * SLAB_BYTES,
                   a.row_codes + ((long long)tile * a.slabs + slab) * SLAB_BYTES);
  };
  request(work.first_tile, 0);
  for (int tile = work.first_tile; tile < work.end_tile; tile += work.step) {
    const TileFacts facts(a, tile);
    Sum sums[SUMS] = {};
    for (int slab = 0; slab < a.slabs; ++slab) {
      const Stage& stage = feed.arrived();
      const bool last = slab + 1 == a.slabs;
      request(last ? tile + work.step : tile, last ? 0 : slab + 1);
      if (has_queries) multiply_slab(sums, stage, 16 * warp);
    }
    if (has_queries) epilogue.take(a, sums, facts);
  }
  epilogue.finish(a);
}
