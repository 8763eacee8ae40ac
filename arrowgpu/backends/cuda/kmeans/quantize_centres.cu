// Rounds the centres to codes about the origin of each cell of the rows, each with its own scale. One warp a centre.
#include "kmeans/centre_layout.cuh"
#include "scan/quantize.cuh"

struct QuantizeCentresArgs {
  const double* centres;
  const double* origins;
  const int* firsts;  // the first centre that equals each
  const int* spans;   // null where the rows have one cell, as is the next
  const int* listed;
  unsigned char* codes;
  unsigned* facts;
  int* tallies;
  double gain;
  int count;
  int width;
  int slabs;
};

// `which` is negative in a row that holds no centre.
__device__ inline void quantize_centre(const QuantizeCentresArgs& a, int at, long long which) {
  const double *centre = a.centres + which * a.width, *origin = a.origins + (long long)blockIdx.y * a.width;
  const auto shifted = [&](int i) { return (centre[i] - origin[i]) * a.gain; };
  double peak = 0;
  if (which >= 0) {
#pragma unroll 6
    for (int i = lane_id(); i < a.width; i += 32) peak = fmax(peak, fabs(shifted(i)));
  }
  peak = warp_max(peak);
  const bool quantized = which >= 0 && peak < 0x1p30;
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
  if (which >= 0 && __float_as_int(share) > __ldcg(a.tallies + RESIDUAL_SHARE))
    atomicMax(a.tallies + RESIDUAL_SHARE, __float_as_int(share));
}

// blockIdx.y is the cell.
extern "C" __global__ void quantize_centres(const QuantizeCentresArgs a) {
  const int first = a.spans ? a.spans[2 * blockIdx.y] : 0;
  const int end = a.spans ? a.spans[2 * blockIdx.y + 1] : (a.count + TILE - 1) / TILE * TILE;
  for (int at = first + global_warp(); at < end; at += gridDim.x * (blockDim.x >> 5)) {
    const int which = a.listed ? a.listed[at] : at < a.count ? at : -1;
    // A centre that repeats an earlier one never wins, but would tie for all of that one's rows.
    quantize_centre(a, at, which >= 0 && a.firsts[which] == which ? which : -1);
  }
}
