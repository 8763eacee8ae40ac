// Writes the quantized copy. One block a tile, one warp a row; bound by one read of the column.
#include "scan/quantize.cuh"

constexpr int WARPS = 8;

// Rows are centred in float64. Where that is slow, the rest is in float32, and the bounds allow for its rounding.
#if SLOW_FLOAT64
using Real = float;
constexpr double VECTOR_ERROR = 0x1p-20;

__device__ inline SquaredLengths upper_bounds(Squares<float> squared) {
  const float length = __fadd_ru(__fsqrt_ru(squared.vector), 0x1p-50f);
  const float residual = __fmaf_ru(__fsqrt_ru(squared.residual), 1 + 0x1p-12f, __fmaf_ru(length, 0x1p-22f, 0x1p-50f));
  return {(double)length * length * (1 + 2 * VECTOR_ERROR), (double)residual * residual};
}
#else
using Real = double;
constexpr double VECTOR_ERROR = 0x1p-30;

__device__ inline SquaredLengths upper_bounds(SquaredLengths squared) { return squared; }
#endif

struct QuantizeRowsArgs {
  const Value* rows;
  const double* centres;
  const double* peaks;
  const double* units;
  const unsigned long long* sorted_keys;
  const int* sources;  // [tile][2]: its start and end among the keys; null if the tiles take them in order
  const int* tile_cells;
  unsigned char* codes;
  TileBounds* tile_bounds;
  float* biases;
  int* positions;
  unsigned* live;  // a bit a slot
  double gain;
  long long count;
  int width;
  int slabs;
  int position_bits;
};

extern "C" __global__ void __launch_bounds__(32 * WARPS) quantize_rows(const QuantizeRowsArgs a) {
  __shared__ int positions[TILE];
  __shared__ double units[TILE], peaks[TILE / 32];
  __shared__ Squares<Real> measured[TILE];
  __shared__ TileBounds quarters[TILE / 32];
  const int warp = threadIdx.x >> 5;
  const long long my_slot = (long long)blockIdx.x * TILE + threadIdx.x;

  if (threadIdx.x < TILE) {
    const long long source = a.sources ? a.sources[2 * blockIdx.x] + threadIdx.x : my_slot;
    const bool filled = source < (a.sources ? a.sources[2 * blockIdx.x + 1] : a.count);
    const int position = filled ? a.sorted_keys[source] & ((1ull << a.position_bits) - 1) : 0;
    const double peak = filled ? a.peaks[position] : -1;
    a.positions[my_slot] = position;
    positions[threadIdx.x] = peak >= 0 ? position : -1;
    units[threadIdx.x] = a.units[position];
    const unsigned live = __ballot_sync(ALL_LANES, peak >= 0);
    const double largest = warp_max(fmax(peak, 0.0));
    if (lane_id() == 0) a.live[my_slot / 32] = live, peaks[warp] = largest;
  }
  __syncthreads();

  const double peak = fmax(fmax(peaks[0], peaks[1]), fmax(peaks[2], peaks[3])) * a.gain;
  const float multiplier = __double2float_rd(fmin(LARGEST_CODE / peak, 0x1p60));
  const double to_code_units = a.gain * multiplier;
  const int gain_exponent = (__double2hiint(a.gain) >> 20) - 1023;
  unsigned char* tile = a.codes + (long long)blockIdx.x * a.slabs * SLAB_BYTES;
  const double* centre = a.centres + (long long)a.tile_cells[blockIdx.x] * a.width;
  for (int slot = warp; slot < TILE; slot += WARPS) {
    const Value* row = a.rows + (long long)positions[slot] * a.width;
    if (slot + WARPS < TILE && positions[slot + WARPS] >= 0)
      warp_prefetch(a.rows + (long long)positions[slot + WARPS] * a.width, a.width);
    const double unit = units[slot];
    const auto scaled = [&](int i) -> Real {
      const double centred = fma(widen(row[i]), unit, -centre[i]);
      if constexpr (SLOW_FLOAT64) return __fmul_rn(narrow_by_bits(centred, gain_exponent), multiplier);
      else return centred * to_code_units;
    };
    const int width = positions[slot] < 0 ? 0 : a.width;
    const auto squared = quantize_row(scaled, width, a.slabs, tile, tile_row_of_slot(slot));
    if (lane_id() == 0) measured[slot] = squared;
  }
  __syncthreads();

  if (threadIdx.x < TILE) {
    const double squared_scale = 1 / ((double)multiplier * multiplier);
    const SquaredLengths most = upper_bounds(measured[threadIdx.x]);
    // Squares that small may have been rounded up by more than their share.
    const double least = SLOW_FLOAT64 && measured[threadIdx.x].vector < 0x1p-100f ? 0 : measured[threadIdx.x].vector;
    const float bias = __double2float_ru(-0.5 * (1 - VECTOR_ERROR) * (least * squared_scale));
    a.biases[my_slot] = bias;
    const TileBounds quarter = {
        multiplier,
        warp_max(positions[threadIdx.x] < 0 ? -0x1p80f : bias),
        warp_max(__double2float_ru(length_above(most.residual * squared_scale))),
        warp_max(__double2float_ru(length_above(most.vector * squared_scale)))};
    if (lane_id() == 0) quarters[warp] = quarter;
  }
  __syncthreads();

  if (threadIdx.x == 0) {
    TileBounds all = quarters[0];
    for (const TileBounds& quarter : quarters) {
      all.bias = fmaxf(all.bias, quarter.bias);
      all.residual = fmaxf(all.residual, quarter.residual);
      all.length = fmaxf(all.length, quarter.length);
    }
    a.tile_bounds[blockIdx.x] = all;
  }
}
