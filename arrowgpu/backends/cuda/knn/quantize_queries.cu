// Readies queries for a scan: a float64 copy, codes, and their side of the error bound. One warp a query.
#include "scan/quantize.cuh"

struct QuantizeQueriesArgs {
  const Value* queries;
  const double* centre;
  double* exact;
  unsigned char* codes;
  QueryBounds* query_bounds;
  ScoreMap* score_maps;
  unsigned char* states;
  int* candidate_counts;
  double gain;
  int count;  // the grid also covers the rows that fill the last tile
  int width;
  int slabs;
  int metric;
};

extern "C" __global__ void quantize_queries(const QuantizeQueriesArgs a) {
  const int at = global_warp();
  const Value* query = a.queries + (long long)at * a.width;
  const bool dot = a.metric == DOT;
  const double unit = at < a.count ? warp_unit_factor(query, a.width, a.metric) : 0;
  // A dot product's order does not change with the query's scale, but would with its origin.
  const auto shifted = [&](int i) { return dot ? widen(query[i]) : fma(widen(query[i]), unit, -a.centre[i]) * a.gain; };

  double peak = 0, along_centre = 0, centre_squared = 0;
  if (at < a.count) {
#pragma unroll 4
    for (int i = lane_id(); i < a.width; i += 32) {
      a.exact[(long long)at * a.width + i] = widen(query[i]);
      peak = fmax(peak, fabs(shifted(i)));
      along_centre = fma(widen(query[i]), a.centre[i], along_centre);
      centre_squared = fma(a.centre[i], a.centre[i], centre_squared);
    }
  }
  peak = warp_max(peak), along_centre = warp_sum(along_centre), centre_squared = warp_sum(centre_squared);

  const double weight = dot ? LARGEST_CODE / peak : __double2float_rd(fmin(LARGEST_CODE / peak, 0x1p40));
  const bool in_range = dot ? peak > 0x1p-200 && peak < 0x1p200 && centre_squared < 0x1p600 : weight > 0x1p-80;
  const int state = !unit ? MISSING : in_range ? OPEN : DEFERRED;
  const SquaredLengths squared = quantize_row(
      [&](int i) { return shifted(i) * weight; }, state == OPEN ? a.width : 0, a.slabs,
      a.codes + (long long)(at / TILE) * a.slabs * SLAB_BYTES, at % TILE);
  if (lane_id()) return;

  // The share of |query| |row| that the scan's own arithmetic may lose.
  const double arithmetic = 0x1p-20 + (HALF ? (a.width + 16) * 0x1p-22 : 0);
  const double residual = length_above(squared.residual), length = length_above(squared.vector) + residual;
  a.query_bounds[at] = {
      dot || state != OPEN ? 0.f : (float)weight, __double2float_ru(length * (1 + arithmetic)),
      __double2float_ru(residual + length * arithmetic), INF_F};
  a.candidate_counts[at] = 0;
  if (at >= a.count) return;

  a.states[at] = state;
  const double rounding = 8 * (a.width + 8) * 0x1p-53;
  double base, slope;
  if (dot) {
    slope = weight * a.gain;
    base = -slope * along_centre - rounding * length * (sqrt(centre_squared) + 0x1p-500) * a.gain;
  } else {
    slope = weight * a.gain * a.gain * (a.metric == COSINE ? 1 : 0.5);
    base = squared.vector / weight * 0.5 * (1 - rounding) - (a.metric == COSINE ? 4 * rounding * slope : 0);
  }
  a.score_maps[at] = {base - slope * 0x1p-1000, slope, slope * rounding};
}
