// Rounding one vector to codes, by one warp, and measuring what the rounding lost.
#pragma once
#include "scan/quantized_layout.cuh"
#include "runtime/values.cuh"

constexpr int CODES_PER_WORD = HALF ? 2 : 4;
constexpr double LARGEST_CODE = HALF ? 16384 : 127;

struct SquaredLengths { double vector, residual; };

// Returns the code's bits, and its value in `code`.
__device__ inline unsigned round_to_code(double x, double& code) {
#if HALF
  // Flushed here, where the residual records it, rather than perhaps by the tensor cores.
  const float narrow = fabs(x) < 0x1p-14 ? 0.f : (float)x;
  Float16 half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(narrow));
  code = widen(half);
  return half.bits;
#else
  // Adding 1.5 * 2^52 rounds to an integer and leaves it in the low bits, without a slow conversion.
  const double shifted = __dadd_rn(x, 0x1.8p52);
  code = __dadd_rn(shifted, -0x1.8p52);
  return __double2loint(shifted) & 0xff;
#endif
}

// `scaled(i)` is value i in code units, at most LARGEST_CODE in size. Lane l packs values l, l + 32, ...:
// loads coalesce, and a product does not mind an order that rows and queries share.
template <class Scaled>
__device__ inline SquaredLengths quantize_row(Scaled scaled, int width, int slabs, unsigned char* tile, int tile_row) {
  const int lane = lane_id();
  unsigned char* target = tile + chunk_offset(tile_row, lane >> 2) + 4 * (lane & 3);
  SquaredLengths squared = {0, 0};
#pragma unroll 3
  for (int slab = 0; slab < slabs; ++slab) {
    double values[CODES_PER_WORD];
#pragma unroll
    for (int part = 0; part < CODES_PER_WORD; ++part) {
      const int i = (slab * CODES_PER_WORD + part) * 32 + lane;
      values[part] = i < width ? scaled(i) : 0;
    }
    unsigned word = 0;
#pragma unroll
    for (int part = 0; part < CODES_PER_WORD; ++part) {
      double code;
      word |= round_to_code(values[part], code) << (32 / CODES_PER_WORD * part);
      squared.vector = fma(values[part], values[part], squared.vector);
      squared.residual = fma(values[part] - code, values[part] - code, squared.residual);
    }
    *(unsigned*)(target + (long long)slab * SLAB_BYTES) = word;
  }
  return {warp_sum(squared.vector), warp_sum(squared.residual)};
}

// At least the length whose square was summed in float64, rounding and underflow included.
__device__ inline double length_above(double squared) { return sqrt(squared) * (1 + 0x1p-30) + 0x1p-100; }
