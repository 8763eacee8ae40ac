// Multiplies 128 queries by some tiles of a quantized copy, and hands the sums to an epilogue.
//
// Eight warps take 16 queries each. With TENSOR_CORES (sm_80 and later) the next slab is copied while this
// one is multiplied, and shared-memory reads bound the kernel. Without, each thread forms the same sums
// with ordinary arithmetic, which bounds it.
#pragma once
#include "scan/scan_epilogues.cuh"

constexpr int THREADS = 256;
constexpr int BLOCK_QUERIES = TILE;
constexpr int STAGES = TENSOR_CORES ? 2 : 1;

struct Stage { unsigned char queries[SLAB_BYTES], rows[SLAB_BYTES]; };

__device__ inline void copy_slab(unsigned char* target, const unsigned char* source) {
#pragma unroll
  for (int turn = 0; turn < SLAB_BYTES / 16 / THREADS; ++turn) {
    const int at = 16 * (turn * THREADS + threadIdx.x);
#if TENSOR_CORES
    const unsigned address = __cvta_generic_to_shared(target + at);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(source + at) : "memory");
#else
    *(uint4*)(target + at) = __ldg((const uint4*)(source + at));
#endif
  }
}

template <class Args>
__device__ inline void load_stage(const Args& a, const ScanWork& work, Stage& stage, int tile, int slab) {
  copy_slab(stage.queries, a.query_codes + ((long long)((unsigned)work.first_query / TILE) * a.slabs + slab) * SLAB_BYTES);
  copy_slab(stage.rows, a.row_codes + ((long long)tile * a.slabs + slab) * SLAB_BYTES);
}

#if TENSOR_CORES

__device__ inline uint4 load_fragments(const unsigned char* segment_chunk) {
  uint4 f;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(f.x), "=r"(f.y), "=r"(f.z), "=r"(f.w)
               : "r"((unsigned)__cvta_generic_to_shared(segment_chunk)) : "memory");
  return f;
}

#if HALF
#define MMA "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
#define SUM "+f"
#else
#define MMA "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32"
#define SUM "+r"
#endif

__device__ inline void multiply(Sum* d, uint4 left, unsigned right_low, unsigned right_high) {
  asm(MMA " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : SUM(d[0]), SUM(d[1]), SUM(d[2]), SUM(d[3])
      : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(right_low), "r"(right_high));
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

#define SCAN_BOUNDS __launch_bounds__(THREADS, TENSOR_CORES ? 2 : 1)

template <class Epilogue, class Args>
__device__ __forceinline__ void scan_tiles(const Args& a, const ScanWork& work) {
  extern __shared__ __align__(128) unsigned char memory[];
  Stage* stages = (Stage*)memory;
  const int warp = threadIdx.x >> 5, warp_query = work.first_query + 16 * warp;
  const bool has_queries = warp_query < work.end_query;
  Epilogue epilogue(a, warp_query, (ChunkQueue*)(stages + STAGES) + warp);

  int current = 0;
  if (TENSOR_CORES && work.first_tile < work.end_tile) load_stage(a, work, stages[0], work.first_tile, 0);
  for (int tile = work.first_tile; tile < work.end_tile; tile += work.step) {
    const TileFacts facts(a, tile);
    Sum sums[SUMS] = {};
    for (int slab = 0; slab < a.slabs; ++slab, current = (current + 1) % STAGES) {
#if TENSOR_CORES
      asm volatile("cp.async.wait_all;" ::: "memory");
      __syncthreads();
      const bool last = slab + 1 == a.slabs;
      const int next_tile = last ? tile + work.step : tile;
      if (next_tile < work.end_tile) load_stage(a, work, stages[current ^ 1], next_tile, last ? 0 : slab + 1);
#else
      __syncthreads();
      load_stage(a, work, stages[0], tile, slab);
      __syncthreads();
#endif
      if (has_queries) multiply_slab(sums, stages[current], 16 * warp);
    }
    if (has_queries) epilogue.take(a, sums, facts);
  }
  epilogue.finish(a);
}
