// Surveys tokens, and rounds those of rows and of queries to codes. One warp a token; bound by reading them.
#include "maxsim/token_layout.cuh"
#include "scan/quantize.cuh"

// As in backends/maxsim.py.
enum TokenState { REAL, PADDING, NOT_FINITE };
// One query has a multiprocessor to itself, so each of its tokens may as well have a warp.
constexpr int WARPS = 8, QUERY_WARPS = 32;
constexpr double LEAST_PEAK = 0x1p-200, MOST_PEAK = 0x1p200;

// Every thread gets the answer.
template <bool ADDS>
__device__ inline double over_warps(double own) {
  __shared__ double of_warp[QUERY_WARPS];
  __syncthreads();
  if (lane_id() == 0) of_warp[threadIdx.x >> 5] = own;
  __syncthreads();
  double all = of_warp[0];
  for (int warp = 1; warp < blockDim.x >> 5; ++warp) all = ADDS ? all + of_warp[warp] : fmax(all, of_warp[warp]);
  return all;
}

// For a whole warp. It is infinite if a value is not finite.
template <class Getter>
__device__ inline double peak_of(Getter value, int width) {
  double peak = 0;
#pragma unroll 4
  for (int i = lane_id(); i < width; i += 32) {
    const double x = value(i);
    peak = is_number(x) ? fmax(peak, fabs(x)) : INF_D;
  }
  return warp_max(peak);
}

struct TokenStatesArgs {
  const Value* tokens;
  unsigned char* states;
  long long count;
  int width;
};

extern "C" __global__ void token_states(const TokenStatesArgs a) {
  const long long at = global_warp();
  if (at >= a.count) return;
  bool is_zero = true, is_finite = true;
#pragma unroll 4
  for (int i = lane_id(); i < a.width; i += 32) {
    const double x = widen(a.tokens[at * a.width + i]);
    is_zero &= !(__double_as_longlong(x) << 1), is_finite &= is_number(x);
  }
  is_zero = __all_sync(ALL_LANES, is_zero), is_finite = __all_sync(ALL_LANES, is_finite);
  if (lane_id() == 0) a.states[at] = !is_finite ? NOT_FINITE : is_zero ? PADDING : REAL;
}

struct QuantizeTokenRowsArgs {
  const Value* tokens;
  const int* members;
  const int* offsets;
  const int* order;
  const int* bundle_starts;
  const double* centre;
  unsigned char* codes;
  RowFacts* row_facts;
  int rows;
  int width;
  int slabs;
};

// One block a place in the order. Repeating a token, or the last row, fills what is left over and changes no maximum.
extern "C" __global__ void __launch_bounds__(32 * WARPS) quantize_token_rows(const QuantizeTokenRowsArgs a) {
  const int place = blockIdx.x, row = a.order[min(place, a.rows - 1)], warp = threadIdx.x >> 5;
  const int first = a.offsets[row], count = a.offsets[row + 1] - first;
  const auto token = [&](int t) { return a.tokens + token_at(a.members, first + min(t, count - 1)) * a.width; };

  double peak = LEAST_PEAK;
  for (int t = warp; t < count; t += WARPS) {
    const Value* values = token(t);
    peak = fmax(peak, peak_of([&](int i) { return widen(values[i]) - a.centre[i]; }, a.width));
  }
  peak = over_warps<false>(peak);
  const double multiplier = LARGEST_CODE / peak;

  const int* steps = a.bundle_starts + place / BUNDLE_ROWS;
  SquaredLengths most = {0, 0};
  static_assert(WARPS == STEP_TOKENS);
  for (int step = steps[0]; step < steps[1]; ++step) {
    const Value* values = token((step - steps[0]) * STEP_TOKENS + warp);
    const int slot = 32 * (place % BUNDLE_ROWS) + STEP_TOKENS * (step % TILE_STEPS) + warp;
    const SquaredLengths squared = quantize_row(
        [&](int i) { return (widen(values[i]) - a.centre[i]) * multiplier; }, peak < MOST_PEAK ? a.width : 0, a.slabs,
        a.codes + (long long)(step / TILE_STEPS) * a.slabs * SLAB_BYTES, tile_row_of_slot(slot));
    most = {fmax(most.vector, squared.vector), fmax(most.residual, squared.residual)};
  }
  const double residual = over_warps<false>(most.residual), length = over_warps<false>(most.vector);
  if (threadIdx.x == 0)
    a.row_facts[place] = {peak < MOST_PEAK ? 1 / multiplier : INF_D, length_above(residual), length_above(length)};
}

struct QuantizeTokenQueriesArgs {
  const Value* tokens;
  const int* members;
  const int* offsets;
  const int* starts;     // of each query among the padded tokens
  const double* centre;  // null where there is no scan, and then no codes are made
  double* exact;
  unsigned char* codes;
  float* weights;
  QueryFacts* query_facts;
  int* counts;
  int* done;
  double centre_length;
  int width;
  int slabs;
};

// One block a query. Each token fills the range of the codes, and its weight brings it back to the query's scale.
extern "C" __global__ void __launch_bounds__(32 * QUERY_WARPS) quantize_token_queries(const QuantizeTokenQueriesArgs a) {
  const int query = blockIdx.x, first = a.offsets[query], count = a.offsets[query + 1] - first, start = a.starts[query];
  const auto token = [&](int t) { return a.tokens + token_at(a.members, first + t) * a.width; };

  double peak = 0, along_centre = 0;
  for (int t = threadIdx.x >> 5; t < count; t += QUERY_WARPS) {
    const Value* values = token(t);
    peak = fmax(peak, peak_of([&](int i) {
      const double x = a.exact[(long long)(start + t) * a.width + i] = widen(values[i]);
      if (a.centre) along_centre = fma(x, a.centre[i], along_centre);
      return x;
    }, a.width));
  }
  peak = over_warps<false>(peak);
  const bool is_usable = peak > 0 && peak < INF_D, is_scanned = a.centre && peak < MOST_PEAK;
  const double scale = fmax(peak, LEAST_PEAK) / LARGEST_CODE;

  // The share of |query| |row| that the scan's own arithmetic may lose.
  const double arithmetic = 0x1p-20 + count * 0x1p-24 + (HALF ? (a.width + 16) * 0x1p-22 : 0);
  double lengths = 0, residuals = 0;
  for (int t = threadIdx.x >> 5; is_scanned && t < count; t += QUERY_WARPS) {
    const Value* values = token(t);
    const double own_peak = peak_of([&](int i) { return widen(values[i]); }, a.width);
    const float weight = __double2float_ru(fmax(own_peak / (scale * LARGEST_CODE), 0x1p-60));
    const double multiplier = 1 / (scale * weight);
    const SquaredLengths squared = quantize_row(
        [&](int i) { return widen(values[i]) * multiplier; }, a.width, a.slabs,
        a.codes + (long long)((start + t) / TILE) * a.slabs * SLAB_BYTES, (start + t) % TILE);
    const double residual = length_above(squared.residual);
    lengths += weight * (length_above(squared.vector) + residual), residuals += weight * residual;
    if (lane_id() == 0) a.weights[start + t] = weight;
  }
  lengths = over_warps<true>(lengths), residuals = over_warps<true>(residuals);
  along_centre = over_warps<true>(warp_sum(along_centre));
  if (threadIdx.x) return;
  const double rounding = 16 * ((double)a.width + count + 8) * 0x1p-53;
  const double base = along_centre + rounding * scale * lengths * a.centre_length + 0x1p-1000;
  a.query_facts[query] = {!is_usable ? NAN_D : is_scanned ? scale : INF_D, lengths * (1 + arithmetic),
                          residuals + lengths * arithmetic, is_scanned ? base : 0};
  a.counts[query] = a.done[query] = 0;
}
