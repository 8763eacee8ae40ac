// The k-th largest of a list of floats, by one block: a radix selection, a byte a pass.
#pragma once
#include "runtime/basics.cuh"

__device__ inline unsigned ordered_bits(float x) {
  const unsigned bits = __float_as_uint(x);
  return bits >> 31 ? ~bits : bits | 0x80000000u;
}

// `value(i)` gives item i of `count`, and 1 <= k <= count. Every thread gets the answer.
template <class Getter>
__device__ inline float kth_largest(Getter value, int count, int k) {
  __shared__ int histogram[256], chosen_byte, rank_within;
  unsigned prefix = 0, known = 0;
  for (int shift = 24; shift >= 0; shift -= 8) {
    for (int bin = threadIdx.x; bin < 256; bin += blockDim.x) histogram[bin] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
      const unsigned bits = ordered_bits(value(i));
      if ((bits & known) == prefix) atomicAdd(histogram + (bits >> shift & 255), 1);
    }
    __syncthreads();
    if (threadIdx.x < 32) {
      // Lane 0 holds the eight largest bytes.
      const int top = 255 - 8 * threadIdx.x;
      int mine = 0;
      for (int i = 0; i < 8; ++i) mine += histogram[top - i];
      const int through = warp_sum_through(mine);
      int left = k - (through - mine), bin = top;
      if (left >= 1 && left <= mine) {
        while (left > histogram[bin]) left -= histogram[bin--];
        chosen_byte = bin, rank_within = left;
      }
    }
    __syncthreads();
    prefix |= (unsigned)chosen_byte << shift, known |= 255u << shift, k = rank_within;
  }
  return __uint_as_float(prefix >> 31 ? prefix & 0x7fffffffu : ~prefix);
}
