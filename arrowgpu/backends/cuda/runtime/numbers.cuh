// The value types that C++ lacks, conversions between any two, and how rows of them are addressed.
#pragma once
#include "runtime/basics.cuh"

struct Float16 { unsigned short bits; };
struct BFloat16 { unsigned short bits; };
template <class T>
struct alignas(2 * sizeof(T)) Complex { T re, im; };
using Complex64 = Complex<float>;
using Complex128 = Complex<double>;

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <class T> constexpr bool is_float = is_same<T, float> || is_same<T, double>;
template <class T> constexpr bool is_complex = is_same<T, Complex64> || is_same<T, Complex128>;

template <class To, class From>
__device__ inline To convert(From x) {
  if constexpr (is_same<To, From>) {
    return x;
  } else if constexpr (is_same<From, Float16>) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return convert<To>(wide);
  } else if constexpr (is_same<From, BFloat16>) {
    return convert<To>(__uint_as_float((unsigned)x.bits << 16));
  } else if constexpr (is_same<To, Float16>) {
    Float16 half;
    if constexpr (is_same<From, double>) asm("cvt.rn.f16.f64 %0, %1;" : "=h"(half.bits) : "d"(x));
    else asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"((float)x));
    return half;
  } else if constexpr (is_same<To, BFloat16>) {
    // To nearest even, on the bits: cards before sm_80 have no instruction for it.
    const unsigned bits = __float_as_uint((float)x);
    return {(unsigned short)(x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
  } else if constexpr (is_complex<To>) {
    using Part = decltype(To::re);
    if constexpr (is_complex<From>) return {(Part)x.re, (Part)x.im};
    else return {(Part)x, 0};
  } else if constexpr (is_complex<From>) {
    static_assert(is_same<To, bool>);
    return x.re != 0 || x.im != 0;
  } else {
    return (To)x;
  }
}

// Where float64 is slow, so are conversions to it and from it. These two use integer and float32 arithmetic.
__device__ inline double widen_by_bits(float x) {
  const bool subnormal = fabsf(x) < 0x1p-126f;
  const int bits = __float_as_int(subnormal ? x * 0x1p24f : x);
  const int bias = x == 0 ? 0 : subnormal ? 896 - 24 : isfinite(x) ? 896 : 1792;
  return __hiloint2double((bits >> 3 & 0x8fffffff) + (bias << 20), (unsigned)bits << 29);
}

// x * 2^exponent, which must be below 2^128, cut towards zero. Subnormal results are zero.
__device__ inline float narrow_by_bits(double x, int exponent) {
  const unsigned high = __double2hiint(x), mantissa = __funnelshift_l(__double2loint(x), high, 3) & 0x7fffff;
  const int stored = high >> 20 & 0x7ff, narrowed = stored + exponent - 896;
  return stored && narrowed > 0 ? __uint_as_float((high & 0x80000000) | narrowed << 23 | mantissa) : 0;
}

// Contiguous rows that lie `stride` bytes apart. The launcher gives a lone row a stride of 0, so it repeats.
template <class T>
struct Rows {
  const T* first;
  long long stride;
  __device__ const T* operator[](long long row) const { return (const T*)((const char*)first + row * stride); }
};

// Neighbouring values that are loaded or stored at once.
template <class T, int COUNT>
struct alignas(COUNT * sizeof(T) < 16 ? COUNT * sizeof(T) : 16) Pack { T values[COUNT]; };

template <int BYTES> struct WordOf { using Type = uint4; };
template <> struct WordOf<8> { using Type = uint2; };
template <> struct WordOf<4> { using Type = unsigned; };
template <> struct WordOf<2> { using Type = unsigned short; };
template <> struct WordOf<1> { using Type = unsigned char; };

// As whole words, or the compiler may move a pack of small values one by one.
template <class P>
__device__ inline P load_pack(const void* source) {
  using Word = typename WordOf<alignof(P)>::Type;
  union { P pack; Word words[sizeof(P) / sizeof(Word)]; } both;
#pragma unroll
  for (int i = 0; i < sizeof(P) / sizeof(Word); ++i) both.words[i] = ((const Word*)source)[i];
  return both.pack;
}

template <class Word>
__device__ inline void store_word(Word* target, Word word) { *target = word; }

// Spelt out, or the compiler may split the store among the branches that made its parts.
__device__ inline void store_word(uint4* target, uint4 word) {
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(target), "r"(word.x), "r"(word.y), "r"(word.z), "r"(word.w));
}

// To global memory.
template <class P>
__device__ inline void store_pack(void* target, const P& pack) {
  using Word = typename WordOf<alignof(P)>::Type;
  union { P pack; Word words[sizeof(P) / sizeof(Word)]; } both = {pack};
#pragma unroll
  for (int i = 0; i < sizeof(P) / sizeof(Word); ++i) store_word((Word*)target + i, both.words[i]);
}
