// The stored value type, chosen by the VALUE macro, and what makes a vector of it usable.
#pragma once
#include "runtime/numbers.cuh"

using Value = VALUE;

// Which metrics a kernel is compiled for.
#define PRODUCT_TERMS 0
#define ABSOLUTE_TERMS 1
#define BIT_TERMS 2
#ifndef FAMILY
#define FAMILY PRODUCT_TERMS
#endif

#if FAMILY == BIT_TERMS
// Packed bits travel in doubles, which are only moved and never computed with.
__device__ inline double widen(Value x) { return __longlong_as_double(x); }
__device__ inline bool is_number(double) { return true; }
#else
template <class T>
__device__ inline double widen(T x) {
  if constexpr (SLOW_FLOAT64 && (sizeof(T) < 4 || is_same<T, float>)) return widen_by_bits(convert<float>(x));
  else return convert<double>(x);
}
__device__ inline bool is_number(double x) { return (__double2hiint(x) & 0x7ff00000) != 0x7ff00000; }
#endif

// For a whole warp that takes rows one after another: asks for the start of its next.
__device__ inline void warp_prefetch(const Value* row, long long width) {
  if (128 * lane_id() < width * sizeof(Value)) asm volatile("prefetch.global.L2 [%0];" ::"l"((const char*)row + 128 * lane_id()));
}

// For a whole warp.
__device__ inline double warp_squared_length(const Value* vector, long long width) {
  double squared = 0;
#pragma unroll 4
  for (long long i = lane_id(); i < width; i += 32) {
    const double x = widen(vector[i]);
    squared = fma(x, x, squared);
  }
  return warp_sum(squared);
}

// For a whole warp: the factor that makes `vector` a unit one under cosine, 1 under other metrics,
// and 0 if it is unusable.
__device__ inline double warp_unit_factor(const Value* vector, long long width, int metric) {
  if (metric == COSINE) {
    const double squared = warp_squared_length(vector, width);
    return has_direction(squared) ? 1 / sqrt(squared) : 0;
  }
  bool finite = true;
#pragma unroll 4
  for (long long i = lane_id(); i < width; i += 32) finite &= is_number(widen(vector[i]));
  return __all_sync(ALL_LANES, finite) ? 1.0 : 0.0;
}
