// The rows that k-means' kernels read: a contiguous matrix or, where SPARSE is 1, compressed rows.
#pragma once
#include "runtime/values.cuh"

using Index = INDEX;

struct ClusterRowsArgs {
  const Value* values;
  const Index* offsets;
  const Index* indices;
  double* units;  // a row counts as its values times this: 1 but under cosine, and 0 if it is missing
  const double* weights;  // null if all are 1
  int* labels;
  long long count;
  long long width;
};

struct ClusterRow {
  const Value* values;
  const Index* indices;
  long long length;

  __device__ ClusterRow(const ClusterRowsArgs& a, long long row) {
    const long long first = SPARSE ? a.offsets[row] : row * a.width;
    values = a.values + first, indices = a.indices + first;
    length = SPARSE ? a.offsets[row + 1] - first : a.width;
  }

  __device__ long long dimension(long long i) const { return SPARSE ? indices[i] : i; }
};

__device__ inline double weight_of(const ClusterRowsArgs& a, long long row) { return a.weights ? a.weights[row] : 1; }
__device__ inline long long all_warps() { return (long long)gridDim.x * (blockDim.x >> 5); }

struct Nearest {
  double distance = INF_D;
  int centre = 0x7fffffff;

  __device__ void offer(double other_distance, int other) {
    if (other_distance < distance || (other_distance == distance && other < centre))
      distance = other_distance, centre = other;
  }

  __device__ void share_among(int lanes) {
    for (int step = lanes / 2; step; step >>= 1)
      offer(__shfl_xor_sync(ALL_LANES, distance, step), __shfl_xor_sync(ALL_LANES, centre, step));
  }
};

// The same in every thread, and at every launch of as many threads. `warp_sums` is shared, 32 long.
__device__ inline double block_sum(double x, double* warp_sums) {
  x = warp_sum(x);
  __syncthreads();
  if (lane_id() == 0) warp_sums[threadIdx.x >> 5] = x;
  __syncthreads();
  return warp_sum(lane_id() < blockDim.x >> 5 ? warp_sums[lane_id()] : 0);
}

// True in the last of `blocks` to get here, which may then read what the others wrote. Leaves `arrivals` 0.
__device__ inline bool is_last_of(unsigned blocks, unsigned* arrivals) {
  __threadfence();
  __syncthreads();
  const bool last = __syncthreads_or(threadIdx.x == 0 && atomicInc(arrivals, blocks - 1) == blocks - 1);
  __threadfence();
  return last;
}
