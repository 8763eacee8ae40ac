// One query's codes about one centre, and its side of the error bound (docs/internals/exactness.md).
#pragma once
#include "scan/quantize.cuh"

struct QuantizedQuery {
  int state;
  QueryBounds bounds;  // its threshold lets nothing pass
  ScoreMap map;
};

// For a whole warp. `a` gives gain, width, slabs and metric. A null `query` fills its place `at` with zeros.
template <class Args>
__device__ inline QuantizedQuery quantize_query(const Args& a, const Value* query, const double* centre, int at) {
  const bool dot = a.metric == DOT;
  const double unit = query ? warp_unit_factor(query, a.width, a.metric) : 0;
  // A dot product's order does not change with the query's scale, but would with its origin.
  const auto shifted = [&](int i) { return dot ? widen(query[i]) : fma(widen(query[i]), unit, -centre[i]) * a.gain; };

  double peak = 0, along_centre = 0, centre_squared = 0;
  if (query) {
#pragma unroll 4
    for (int i = lane_id(); i < a.width; i += 32) {
      peak = fmax(peak, fabs(shifted(i)));
      if (dot) along_centre = fma(widen(query[i]), centre[i], along_centre);
      if (dot) centre_squared = fma(centre[i], centre[i], centre_squared);
    }
    peak = warp_max(peak);
    if (dot) along_centre = warp_sum(along_centre), centre_squared = warp_sum(centre_squared);
  }

  const double weight = dot ? LARGEST_CODE / peak : __double2float_rd(fmin(LARGEST_CODE / peak, 0x1p40));
  const bool in_range = dot ? peak > 0x1p-200 && peak < 0x1p200 && centre_squared < 0x1p600 : weight > 0x1p-80;
  const int state = !unit ? MISSING : in_range ? OPEN : OUT_OF_RANGE;
  const SquaredLengths squared = quantize_row(
      [&](int i) { return shifted(i) * weight; }, state == OPEN ? a.width : 0, a.slabs,
      a.codes + (long long)(at / TILE) * a.slabs * SLAB_BYTES, at % TILE);

  // The share of |query| |row| that the scan's own arithmetic may lose.
  const double arithmetic = 0x1p-20 + (HALF ? (a.width + 16) * 0x1p-22 : 0);
  const double residual = length_above(squared.residual), length = length_above(squared.vector) + residual;
  const double rounding = 8 * (a.width + 8) * 0x1p-53;
  double base, slope;
  if (dot) {
    slope = weight * a.gain;
    base = -slope * along_centre - rounding * length * (sqrt(centre_squared) + 0x1p-500) * a.gain;
  } else {
    slope = weight * a.gain * a.gain * (a.metric == COSINE ? 1 : 0.5);
    base = squared.vector / weight * 0.5 * (1 - rounding) - (a.metric == COSINE ? 4 * rounding * slope : 0);
  }
  return {state,
          {dot || state != OPEN ? 0.f : (float)weight, __double2float_ru(length * (1 + arithmetic)),
           __double2float_ru(residual + length * arithmetic), INF_F},
          {base - slope * 0x1p-1000, slope, slope * rounding}};
}
