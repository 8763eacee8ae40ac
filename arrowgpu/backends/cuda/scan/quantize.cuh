// Rounding one vector to codes, by one warp, and measuring what the rounding lost.
#pragma once
#include "scan/quantized_layout.cuh"
#include "runtime/values.cuh"

constexpr int CODES_PER_WORD = HALF ? 2 : 4;
constexpr double LARGEST_CODE = HALF ? 16384 : 127;

// Sums of squares, in the type that the values were scaled in.
template <class Real>
struct Squares { Real vector, residual; };
using SquaredLengths = Squares<double>;

// Returns the code's bits, and its value in `code`.
template <class Real>
__device__ inline unsigned round_to_code(Real x, Real& code) {
#if HALF
  // Flushed here, where the residual records it, rather than perhaps by the tensor cores.
  const Float16 half = convert<Float16>(fabs(x) < Real(0x1p-14) ? 0.f : (float)x);
  if constexpr (is_same<Real, float>) code = convert<float>(half);
  else code = widen(half);
  return half.bits;
#else
  // Adding 1.5 times the power of two where whole numbers end rounds to one, and leaves it in the low bits.
  if constexpr (is_same<Real, float>) {
    const float shifted = __fadd_rn(x, 0x1.8p23f);
    code = __fadd_rn(shifted, -0x1.8p23f);
    return __float_as_int(shifted) & 0xff;
  } else {
    const double shifted = __dadd_rn(x, 0x1.8p52);
    code = __dadd_rn(shifted, -0x1.8p52);
    return __double2loint(shifted) & 0xff;
  }
#endif
}

// `scaled(i)` is value i in code units, at most LARGEST_CODE in size. Lane l packs values l, l + 32, ...:
// loads coalesce, and a product does not mind an order that rows and queries share.
template <class Scaled>
__device__ inline auto quantize_row(Scaled scaled, int width, int slabs, unsigned char* tile, int tile_row) {
  using Real = decltype(scaled(0));
  constexpr bool narrow = is_same<Real, float>;
  const int lane = lane_id();
  unsigned char* target = tile + chunk_offset(tile_row, lane >> 2) + 4 * (lane & 3);
  Squares<Real> squared = {0, 0};
  float lost = 0;
#pragma unroll 3
  for (int slab = 0; slab < slabs; ++slab) {
    Real values[CODES_PER_WORD];
#pragma unroll
    for (int part = 0; part < CODES_PER_WORD; ++part) {
      const int i = (slab * CODES_PER_WORD + part) * 32 + lane;
      values[part] = i < width ? scaled(i) : 0;
    }
    unsigned word = 0;
    Real sum = narrow ? lost : squared.vector;
#pragma unroll
    for (int part = 0; part < CODES_PER_WORD; ++part) {
      Real code;
      word |= round_to_code(values[part], code) << (32 / CODES_PER_WORD * part);
      sum = fma(values[part], values[part], sum);
      squared.residual = fma(values[part] - code, values[part] - code, squared.residual);
    }
    if constexpr (narrow) {
      // Kahan's summation, so that the error does not grow with the width.
      const float next = __fadd_rn(squared.vector, sum);
      lost = __fsub_rn(sum, __fsub_rn(next, squared.vector)), sum = next;
    }
    squared.vector = sum;
    *(unsigned*)(target + (long long)slab * SLAB_BYTES) = word;
  }
  return Squares<Real>{warp_sum(squared.vector), warp_sum(squared.residual)};
}

// At least the length whose square was summed in float64, rounding and underflow included.
__device__ inline double length_above(double squared) { return sqrt(squared) * (1 + 0x1p-30) + 0x1p-100; }
