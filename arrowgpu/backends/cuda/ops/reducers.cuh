// Running reductions. A thread adds terms to its own, then threads merge theirs in a fixed order.
#pragma once
#include "ops/complex_ufuncs.cuh"

template <class T>
__device__ inline T highest() {
  if constexpr (is_float<T>) return T(INF_F);
  else return T(~0ull >> (64 - 8 * sizeof(T) + ufunc::is_signed<T>));
}

template <class T>
__device__ inline T lowest() {
  if constexpr (is_float<T>) return T(-INF_F);
  else return T(~highest<T>());
}

template <class T>
struct Sum {
  T value;
  __device__ static Sum empty() { return {T{}}; }
  __device__ void add(T term, long long = 0) { value = ufunc::add(value, term); }
  __device__ void merge(Sum other) { add(other.value); }
  __device__ T result() const { return value; }
};

template <class T>
struct Min {
  T value;
  __device__ static Min empty() { return {highest<T>()}; }
  __device__ void add(T term, long long = 0) { value = ufunc::minimum(value, term); }
  __device__ void merge(Min other) { add(other.value); }
  __device__ T result() const { return value; }
};

template <class T>
struct Max {
  T value;
  __device__ static Max empty() { return {lowest<T>()}; }
  __device__ void add(T term, long long = 0) { value = ufunc::maximum(value, term); }
  __device__ void merge(Max other) { add(other.value); }
  __device__ T result() const { return value; }
};

// The first of the largest values. As in NumPy, NaN is larger than any number.
template <class T>
struct Argmax {
  T value;
  long long position;
  __device__ static Argmax empty() { return {lowest<T>(), highest<long long>()}; }
  __device__ void add(T term, long long at) {
    const bool is_nan = term != term, ties = term == value || (is_nan && value != value);
    if (ties ? at < position : term > value || is_nan) value = term, position = at;
  }
  __device__ void merge(Argmax other) { add(other.value, other.position); }
  __device__ long long result() const { return position; }
};

// Merges the reducers of lanes whose numbers differ only in the bits from `from` up to, but not, `to`.
template <class Reducer>
__device__ inline void merge_lanes(Reducer& mine, int from, int to) {
  for (int step = from; step < to; step <<= 1) {
    constexpr int WORDS = (sizeof(Reducer) + 3) / 4;
    union { unsigned words[WORDS]; Reducer reducer; } other = {};
    other.reducer = mine;
#pragma unroll
    for (int i = 0; i < WORDS; ++i) other.words[i] = __shfl_xor_sync(ALL_LANES, other.words[i], step);
    mine.merge(other.reducer);
  }
}
