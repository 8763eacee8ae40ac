// NumPy's ufuncs for one value, under NumPy's names. The arguments already have the types of NumPy's loop.
#pragma once
#include "runtime/numbers.cuh"

namespace ufunc {

#define UNARY(name, result) template <class T> __device__ inline T name(T x) { return result; }
#define BINARY(name, result) template <class T> __device__ inline T name(T x, T y) { return result; }
#define TEST(name, result) template <class T> __device__ inline bool name(T x) { return result; }

// Integers wrap, which C++ promises only of unsigned ones.
template <class T>
__device__ inline auto wrapping(T x) {
  if constexpr (is_float<T>) return x;
  else if constexpr (sizeof(T) == 8) return (unsigned long long)x;
  else return (unsigned)x;
}

template <class T> constexpr bool is_signed = T(-1) < T(0);

BINARY(add, wrapping(x) + wrapping(y))
BINARY(subtract, wrapping(x) - wrapping(y))
BINARY(multiply, wrapping(x) * wrapping(y))
BINARY(divide, x / y)
UNARY(negative, -wrapping(x))
UNARY(square, multiply(x, x))
UNARY(sign, x > 0 ? T(1) : x < 0 ? T(-1) : x == 0 ? T(0) : x)
BINARY(maximum, x > y || x != x ? x : y)
BINARY(minimum, x < y || x != x ? x : y)
BINARY(fmax, x > y || y != y ? x : y)
BINARY(fmin, x < y || y != y ? x : y)

UNARY(sqrt, ::sqrt(x))
UNARY(cbrt, ::cbrt(x))
UNARY(exp, ::exp(x))
UNARY(exp2, ::exp2(x))
UNARY(expm1, ::expm1(x))
UNARY(log, ::log(x))
UNARY(log2, ::log2(x))
UNARY(log10, ::log10(x))
UNARY(log1p, ::log1p(x))
UNARY(sin, ::sin(x))
UNARY(cos, ::cos(x))
UNARY(tan, ::tan(x))
UNARY(arcsin, ::asin(x))
UNARY(arccos, ::acos(x))
UNARY(arctan, ::atan(x))
UNARY(sinh, ::sinh(x))
UNARY(cosh, ::cosh(x))
UNARY(tanh, ::tanh(x))
UNARY(arcsinh, ::asinh(x))
UNARY(arccosh, ::acosh(x))
UNARY(arctanh, ::atanh(x))
UNARY(deg2rad, x * T(0.017453292519943295))
UNARY(rad2deg, x * T(57.29577951308232))
UNARY(fabs, ::fabs(x))
UNARY(floor, ::floor(x))
UNARY(ceil, ::ceil(x))
UNARY(trunc, ::trunc(x))
UNARY(rint, ::rint(x))
BINARY(arctan2, ::atan2(x, y))
BINARY(hypot, ::hypot(x, y))
BINARY(copysign, ::copysign(x, y))
BINARY(heaviside, x == 0 ? y : x != x ? x : T(x > 0))
BINARY(logaddexp, x == y ? x + T(0.6931471805599453) : maximum(x, y) + ::log1p(::exp(-::fabs(x - y))))
BINARY(logaddexp2, x == y ? x + 1 : maximum(x, y) + ::log1p(::exp2(-::fabs(x - y))) * T(1.4426950408889634))

TEST(isnan, x != x)
TEST(isinf, is_float<T> && ::isinf((double)x))
TEST(isfinite, wrapping(x) - wrapping(x) == 0)
TEST(signbit, ::copysign(T(1), x) < 0)
TEST(logical_not, !x)
BINARY(logical_and, x && y)
BINARY(logical_or, x || y)
BINARY(logical_xor, x != y)
UNARY(invert, ~x)
BINARY(bitwise_and, x & y)
BINARY(bitwise_or, x | y)
UNARY(bitwise_count, __popcll(x < 0 ? -(unsigned long long)x : (unsigned long long)x))
BINARY(bitwise_xor, x ^ y)
BINARY(left_shift, wrapping(y) < 8 * sizeof(T) ? wrapping(x) << y : 0)
BINARY(right_shift, wrapping(y) < 8 * sizeof(T) ? T(x >> y) : x < 0 ? T(-1) : T(0))

// int64 and uint64 have no common type, and compare by value all the same.
#define COMPARISON(name, op)                                                                            \
  template <class T> __device__ inline bool name(T x, T y) { return x op y; }                           \
  __device__ inline bool name(long long x, unsigned long long y) { return x < 0 ? 0 op 1 : wrapping(x) op y; } \
  __device__ inline bool name(unsigned long long x, long long y) { return y < 0 ? 1 op 0 : x op wrapping(y); }
COMPARISON(equal, ==)
COMPARISON(not_equal, !=)
COMPARISON(less, <)
COMPARISON(less_equal, <=)
COMPARISON(greater, >)
COMPARISON(greater_equal, >=)

template <class T>
__device__ inline T where(bool condition, T x, T y) { return condition ? x : y; }

template <class T>
__device__ inline T absolute(T x) {
  if constexpr (is_float<T>) return ::fabs(x);
  else return x < 0 ? negative(x) : x;
}

template <class T>
__device__ inline T fmod(T x, T y) {
  if constexpr (is_float<T>) return ::fmod(x, y);
  else return y == 0 || (is_signed<T> && y == T(-1)) ? 0 : x % y;
}

// The remainder takes the sign of the divisor.
template <class T>
__device__ inline T remainder(T x, T y) {
  const T rest = fmod(x, y);
  if constexpr (is_float<T>)
    if (rest == 0) return ::copysign(T(0), y);
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

template <class T>
__device__ inline T floor_divide(T x, T y) {
  const T rest = fmod(x, y);
  const bool overshoots = rest != 0 && (rest < 0) != (y < 0);
  if constexpr (is_float<T>) {
    if (y == 0) return x / y;
    // Nearly a whole number already; flooring x / y itself could round across one.
    const T quotient = (x - rest) / y - overshoots, whole = ::floor(quotient);
    return quotient == 0 ? ::copysign(T(0), x / y) : whole + (quotient - whole > T(0.5));
  } else {
    return y == 0 ? T(0) : is_signed<T> && y == T(-1) ? negative(x) : T(x / y - overshoots);
  }
}

template <class T>
__device__ __noinline__ T any_power(T x, T y) {
  if constexpr (is_float<T>) {
    return ::pow(x, y);
  } else {
    if (y < 0) return x == 1 || x == T(-1) ? (y & 1 ? x : T(1)) : T(0);
    T result = 1;
    for (; y; y >>= 1, x = square(x))
      if (y & 1) result = multiply(result, x);
    return result;
  }
}

// Constants are not compiled in, so the commonest exponent is looked for here.
BINARY(power, y == 2 ? square(x) : any_power(x, y))
UNARY(reciprocal, is_float<T> || x == 1 || (is_signed<T> && x == T(-1)) ? T(1 / x) : T(0))

// 1 - cos from a product and two squared lengths, as search has it; NaN where there is no direction.
__device__ inline double cosine(double product, double x_squared, double y_squared) {
  if (!has_direction(x_squared) || !has_direction(y_squared)) return NAN_D;
  return ::fmax(1 - product / product_of_lengths(x_squared, y_squared), 0.0);
}

#undef UNARY
#undef BINARY
#undef TEST
#undef COMPARISON

}  // namespace ufunc
