// Rounds the centres to codes about the origin of the rows' quantized copy, each with its own scale. One warp a centre.
#include "kmeans/centre_layout.cuh"
#include "scan/quantize.cuh"

struct QuantizeCentresArgs {
  const double* centres;
  const double* origin;
  unsigned char* codes;
  unsigned* facts;
  int* tallies;
  double gain;
  int count;  // the grid also covers the rows that fill the last tile
  int width;
  int slabs;
};

extern "C" __global__ void quantize_centres(const QuantizeCentresArgs a) {
  const int at = global_warp();
  const double* centre = a.centres + (long long)at * a.width;
  const auto shifted = [&](int i) { return (centre[i] - a.origin[i]) * a.gain; };
  double peak = 0;
  if (at < a.count) {
#pragma unroll 6
    for (int i = lane_id(); i < a.width; i += 32) peak = fmax(peak, fabs(shifted(i)));
  }
  peak = warp_max(peak);
  const bool quantized = at < a.count && peak < 0x1p30;
  // The peak is below 2^14 times the scale.
  const int exponent = quantized ? max(-60, (__double2hiint(peak) >> 20) - 1022 - 14) : 0;
  const double scale = __hiloint2double((1023 + exponent) << 20, 0), multiplier = 1 / scale;
  const SquaredLengths squared = quantize_row(
      [&](int i) { return shifted(i) * multiplier; }, quantized ? a.width : 0, a.slabs,
      a.codes + (long long)(at / TILE) * a.slabs * SLAB_BYTES, at % TILE);
  if (lane_id()) return;

  const double length = sqrt(squared.vector) * scale, residual = length_above(squared.residual) * scale;
  const bool in_range = quantized && length < 0x1p30;
  // A row that holds no centre scores far below any that does.
  const float half_square = in_range ? length * length / 2 : 0x1p66;
  a.facts[facts_at(slot_at(at))] = __float_as_uint(half_square) & ~0xffu | 127 + exponent;
  const float share = !in_range ? INF_F : residual > RESIDUAL_FLOOR ? __double2float_ru(residual / length) : 0;
  if (at < a.count) atomicMax(a.tallies + RESIDUAL_SHARE, __float_as_int(share));
}
