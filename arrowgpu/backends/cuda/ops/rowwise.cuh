// What generated kernels are built from: an expression over the values of a row, and reductions within it.
// A team of threads takes a row, each thread every LANES-th pack of it, and narrow rows go several to a
// team so that enough loads are in flight. mapping.py chooses the numbers. Bound by memory.
#pragma once
#include "ops/reducers.cuh"

// With SHARERS above 1, that many blocks share a row, a chunk each.
template <int THREADS, int LANES, int ROWS, unsigned SHARERS>
struct Team {
  static constexpr int TEAMS = THREADS / LANES, BLOCK_ROWS = TEAMS * ROWS;
  long long count, first_row;
  int lane;

  __device__ explicit Team(long long count)
      : count(count), first_row((long long)(blockIdx.x / SHARERS) * BLOCK_ROWS), lane(threadIdx.x % LANES) {}
  __device__ unsigned own_chunk() const { return blockIdx.x % SHARERS; }
  __device__ int in_block(int r) const { return r * TEAMS + threadIdx.x / LANES; }
  __device__ bool has_row(int r) const { return first_row + in_block(r) < count; }
  // Teams past the end repeat the last row and store nothing, so that every thread reaches every barrier.
  __device__ long long row(int r) const { return min(first_row + in_block(r), count - 1); }

  template <class Reducer>
  __device__ auto finish(Reducer mine) const {
    merge_lanes(mine, 1, LANES < 32 ? LANES : 32);
    if constexpr (LANES > 32) {
      __shared__ Reducer of_warps[THREADS / 32];
      if (lane_id() == 0) of_warps[threadIdx.x / 32] = mine;
      __syncthreads();
      mine = of_warps[threadIdx.x / LANES * (LANES / 32) + lane_id() % (LANES / 32)];
      __syncthreads();
      merge_lanes(mine, 1, LANES / 32);
    }
    return mine.result();
  }

  // Threads that each hold a whole row would store to scattered addresses, so they go through `staged`.
  template <int SIZE, bool ALIGNED, class T>
  __device__ void flush(const T* staged, T* out) const {
    __syncthreads();
    constexpr int AT_ONCE = ALIGNED ? 16 / sizeof(T) : 1;
    const int values = min((long long)BLOCK_ROWS, count - first_row) * SIZE, whole = values / AT_ONCE * AT_ONCE;
    out += first_row * SIZE;
#pragma unroll 1
    for (int at = threadIdx.x * AT_ONCE; at < whole; at += THREADS * AT_ONCE)
      store_pack(out + at, load_pack<Pack<T, AT_ONCE>>(staged + at));
    if (whole + threadIdx.x < values) out[whole + threadIdx.x] = staged[whole + threadIdx.x];
  }
};

// A pass over SIZE values, in chunks of which each lane holds PACKS packs of PACK values. A row has
// fewer than 2^31 values, so positions within one need only 32 bits.
template <unsigned SIZE, int LANES, int PACKS_, int PACK_>
struct Span {
  static constexpr int PACKS = PACKS_, PACK = PACK_, CHUNK = LANES * PACKS * PACK;
  static constexpr unsigned CHUNKS = (SIZE + CHUNK - 1) / CHUNK;
  __device__ static unsigned start(unsigned chunk, int p, int lane) { return chunk * CHUNK + (p * LANES + lane) * PACK; }
  __device__ static bool has(unsigned at) { return SIZE % CHUNK == 0 || at < SIZE; }
};

// A lane's part of a chunk of a row, in registers.
template <class T, class S>
struct Held {
  Pack<T, S::PACK> packs[S::PACKS];
  __device__ void load(const T* row, unsigned chunk, int lane) {
#pragma unroll
    for (int p = 0; p < S::PACKS; ++p) {
      const unsigned at = S::start(chunk, p, lane);
      if (S::has(at)) packs[p] = load_pack<Pack<T, S::PACK>>(row + at);
    }
  }
};
