// Constants and warp-wide reductions. The kernels include no toolkit header, so NVRTC alone builds them.
#pragma once

constexpr unsigned ALL_LANES = 0xffffffffu;
#define INF_F __int_as_float(0x7f800000)
#define INF_D __longlong_as_double(0x7ff0000000000000LL)
#define NAN_D __longlong_as_double(0x7ff8000000000000LL)

// Lets a kernel read its arguments in place. Older cards copy them.
#if __CUDA_ARCH__ >= 700
#define IN_PLACE __grid_constant__
#else
#define IN_PLACE
#endif

// In the order of metrics.py, and as in constants.py.
enum Metric { EUCLIDEAN, SQEUCLIDEAN, COSINE, DOT, MANHATTAN, CHEBYSHEV, BIT_HAMMING, BIT_JACCARD };
enum QueryState { OPEN, MISSING, DEFERRED, OUT_OF_RANGE };

__device__ inline int lane_id() { return threadIdx.x & 31; }
__device__ inline long long global_thread() { return (long long)blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline long long global_warp() { return global_thread() >> 5; }

template <class T>
__device__ inline T warp_sum(T x) {
  for (int step = 16; step; step >>= 1) x += __shfl_xor_sync(ALL_LANES, x, step);
  return x;
}

// The sum over this lane and those before it.
template <class T>
__device__ inline T warp_sum_through(T x) {
  for (int step = 1; step < 32; step <<= 1) {
    const T earlier = __shfl_up_sync(ALL_LANES, x, step);
    if (lane_id() >= step) x += earlier;
  }
  return x;
}

template <class T>
__device__ inline T warp_max(T x) {
  for (int step = 16; step; step >>= 1) x = max(x, __shfl_xor_sync(ALL_LANES, x, step));
  return x;
}

__device__ inline int warp_min(int x) {
#if __CUDA_ARCH__ >= 800
  return __reduce_min_sync(ALL_LANES, x);
#else
  return ~warp_max(~x);
#endif
}

// The first of `count` items with the least `value`, or -1 if none is below infinity. Lane l asks for l, l + 32, ...
template <class Getter>
__device__ inline int warp_argmin(int count, Getter value) {
  double least = INF_D;
  int which = 0x7fffffff;
  for (int i = lane_id(); i < count; i += 32)
    if (const double x = value(i); x < least) least = x, which = i;
  const double of_all = -warp_max(-least);
  return of_all < INF_D ? warp_min(least == of_all ? which : 0x7fffffff) : -1;
}

// Signed integers that compare as the doubles do.
__device__ inline long long ordered_bits(double x) {
  const long long bits = __double_as_longlong(x);
  return bits < 0 ? bits ^ 0x7fffffffffffffffLL : bits;
}

__device__ inline double from_ordered_bits(long long bits) {
  return __longlong_as_double(bits < 0 ? bits ^ 0x7fffffffffffffffLL : bits);
}

// As in metrics.py: from 2^-1022, and finite.
__device__ inline bool has_direction(double squared_length) {
  return (unsigned)__double2hiint(squared_length) - 0x00100000 < 0x7fe00000;
}

// What cosine divides by. One root of the product makes a row's distance to itself exactly 0; two cannot overflow.
__device__ inline double product_of_lengths(double x_squared, double y_squared) {
  const double both = x_squared * y_squared;
  return both > 1e-290 && both < 1e290 ? sqrt(both) : sqrt(x_squared) * sqrt(y_squared);
}

__device__ inline unsigned scramble(unsigned x) {
  x = (x ^ (x >> 16)) * 0x9e3779b1u;
  x = (x ^ (x >> 15)) * 0x85ebca6bu;
  return x ^ (x >> 16);
}

// A random row of the `which`-th of `size` equal runs of a column.
__device__ inline long long sampled_position(long long which, int size, long long count) {
  return min(count - 1, which * count / size + scramble(which) % max(1LL, count / size));
}
