// The ufuncs that take complex values. Those beyond arithmetic work in float64 and round once.
#pragma once
#include "ops/ufuncs.cuh"

namespace ufunc {

#define OF_ONE(type, name) template <class T> __device__ inline type name(Complex<T> z)
#define OF_TWO(type, name) template <class T> __device__ inline type name(Complex<T> z, Complex<T> w)

OF_ONE(T, real) { return z.re; }
OF_ONE(T, imag) { return z.im; }
OF_ONE(T, absolute) { return ::hypot(z.re, z.im); }
OF_ONE(bool, isnan) { return isnan(z.re) || isnan(z.im); }
OF_ONE(bool, isinf) { return isinf(z.re) || isinf(z.im); }
OF_ONE(bool, isfinite) { return isfinite(z.re) && isfinite(z.im); }
OF_TWO(bool, equal) { return z.re == w.re && z.im == w.im; }
OF_TWO(bool, not_equal) { return !equal(z, w); }
OF_ONE(Complex<T>, negative) { return {-z.re, -z.im}; }
OF_ONE(Complex<T>, conjugate) { return {z.re, -z.im}; }
OF_ONE(Complex<T>, rint) { return {::rint(z.re), ::rint(z.im)}; }
OF_TWO(Complex<T>, add) { return {z.re + w.re, z.im + w.im}; }
OF_TWO(Complex<T>, subtract) { return {z.re - w.re, z.im - w.im}; }
OF_TWO(Complex<T>, multiply) { return {z.re * w.re - z.im * w.im, z.re * w.im + z.im * w.re}; }
OF_ONE(Complex<T>, square) { return multiply(z, z); }

// Smith's method: scaling by the divisor's larger part keeps its squared length from overflowing.
OF_TWO(Complex<T>, divide) {
  if (w.re == 0 && w.im == 0) return {z.re / T(0), z.im / T(0)};
  if (::fabs(w.re) < ::fabs(w.im)) z = {z.im, -z.re}, w = {w.im, -w.re};
  const T ratio = w.im / w.re, scale = w.re + w.im * ratio;
  return {(z.re + z.im * ratio) / scale, (z.im - z.re * ratio) / scale};
}

OF_ONE(Complex<T>, reciprocal) { return divide(Complex<T>{1, 0}, z); }

OF_ONE(Complex<T>, sign) {
  const T length = absolute(z);
  return length == 0 ? Complex<T>{0, 0} : Complex<T>{z.re / length, z.im / length};
}

OF_ONE(Complex<T>, sqrt) {
  const double re = z.re, im = z.im, larger = ::sqrt(::hypot(re, im) / 2 + ::fabs(re) / 2);
  const double smaller = larger == 0 ? 0 : ::fabs(im) / (2 * larger);
  return {T(re < 0 ? smaller : larger), T(::copysign(re < 0 ? larger : smaller, im))};
}

OF_ONE(Complex<T>, exp) {
  const double length = ::exp((double)z.re), angle = z.im;
  return {T(length * ::cos(angle)), angle == 0 ? z.im : T(length * ::sin(angle))};
}

template <class T>
__device__ inline Complex<T> scaled_log(Complex<T> z, double scale) {
  const double re = z.re, im = z.im;
  return {T(::log(::hypot(re, im)) * scale), T(::atan2(im, re) * scale)};
}

OF_ONE(Complex<T>, log) { return scaled_log(z, 1); }
OF_ONE(Complex<T>, log2) { return scaled_log(z, 1.4426950408889634); }
OF_ONE(Complex<T>, log10) { return scaled_log(z, 0.4342944819032518); }

OF_ONE(Complex<T>, sinh) {
  const double re = z.re, im = z.im;
  return {T(::sinh(re) * ::cos(im)), T(::cosh(re) * ::sin(im))};
}

OF_ONE(Complex<T>, cosh) {
  const double re = z.re, im = z.im;
  return {T(::cosh(re) * ::cos(im)), T(::sinh(re) * ::sin(im))};
}

// By the addition formula, whose terms cannot overflow.
OF_ONE(Complex<T>, tanh) {
  const double t = ::tanh((double)z.re), u = ::tan((double)z.im);
  return convert<Complex<T>>(divide(Complex128{t, u}, Complex128{1, t * u}));
}

OF_ONE(Complex<T>, times_i) { return {-z.im, z.re}; }
OF_ONE(Complex<T>, sin) { return negative(times_i(sinh(times_i(z)))); }
OF_ONE(Complex<T>, cos) { return cosh(times_i(z)); }
OF_ONE(Complex<T>, tan) { return negative(times_i(tanh(times_i(z)))); }

OF_TWO(Complex<T>, power) {
  if (w.im == 0 && w.re == 0) return {1, 0};
  if (w.im == 0 && w.re == 1) return z;
  if (w.im == 0 && w.re == 2) return square(z);
  if (z.re == 0 && z.im == 0) return w.re > 0 ? Complex<T>{0, 0} : Complex<T>{T(NAN_D), T(NAN_D)};
  return convert<Complex<T>>(exp(multiply(log(convert<Complex128>(z)), convert<Complex128>(w))));
}

#undef OF_ONE
#undef OF_TWO

}  // namespace ufunc
