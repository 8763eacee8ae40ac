// Rows, queries and centres as inverted lists want them. One warp a vector; bound by its one read.
// Lane l holds values l, l + 32, l + 64 and l + 96 of each slab, an order that rows and queries share.
#include "scan/quantize.cuh"
#include "ivf/ivf_layout.cuh"

// A vector in the lists' frame: centred, scaled, and cut off where float32 products could overflow.
struct Framed {
  const Value* vector;
  const double* origin;
  double unit, gain;

  __device__ float operator()(int i) const {
    const double shifted = origin ? fma(widen(vector[i]), unit, -origin[i]) : widen(vector[i]);
    return fminf(fmaxf((float)(shifted * gain), -0x1p40f), 0x1p40f);
  }
};

__device__ inline double unit_factor(const Value* row, int width, int metric) {
  return metric == COSINE ? warp_unit_factor(row, width, metric) : 1;
}

struct Four { float at[4]; };

__device__ inline float flipped_at_random(float x, unsigned place) { return scramble(place + 1) & 1 ? -x : x; }

__device__ inline void hadamard(Four& x) {
  const float a = x.at[0] + x.at[1], b = x.at[0] - x.at[1], c = x.at[2] + x.at[3], d = x.at[2] - x.at[3];
  x = {{a + c, b + d, a - c, b - d}};
#pragma unroll
  for (int j = 0; j < 4; ++j) {
#pragma unroll
    for (int step = 1; step < 32; step <<= 1) {
      const float other = __shfl_xor_sync(ALL_LANES, x.at[j], step);
      x.at[j] = lane_id() & step ? other - x.at[j] : other + x.at[j];
    }
    x.at[j] *= 0.08838834764831845f;
  }
}

// This lane's values of one slab. Sign codes need the vector turned at random first: a Hartley transform
// mixes the slabs, and Hadamard transforms then mix the values within each.
template <class Getter>
__device__ inline Four slab_of(Getter value, int width, int slab, int slabs) {
  Four x = {};
  for (int from = BITS == 1 ? 0 : slab; from < (BITS == 1 ? slabs : slab + 1); ++from) {
    float sine = 0, cosine = 1;
    if (BITS == 1) sincospif(2.f * (from * slab % slabs) / slabs, &sine, &cosine);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int i = from * SLAB_VALUES + 32 * j + lane_id();
      if (i < width) x.at[j] += BITS == 1 ? flipped_at_random(value(i), 4 * i) * (sine + cosine) * rsqrtf(slabs) : value(i);
    }
  }
#pragma unroll 1
  for (int round = 1; BITS == 1 && round < 4; ++round) {
#pragma unroll
    for (int j = 0; j < 4; ++j) x.at[j] = flipped_at_random(x.at[j], 4 * (slab * SLAB_VALUES + 32 * j + lane_id()) + round);
    hadamard(x);
  }
  return x;
}

// What the vector must be multiplied by to fill the range of int8.
template <class Getter>
__device__ inline float int8_multiplier(Getter value, int width, int slabs) {
  float peak = 0x1p-60f;
  for (int slab = 0; slab < slabs; ++slab)
    for (const float x : slab_of(value, width, slab, slabs).at) peak = fmaxf(peak, fabsf(x));
  return 127 / warp_max(peak);
}

__device__ inline unsigned as_bytes(Four codes) {
  unsigned word = 0;
#pragma unroll
  for (int j = 0; j < 4; ++j) word |= (__float2int_rn(codes.at[j]) & 0xff) << 8 * j;
  return word;
}

// Writes float16 codes for the scan of the centres, and returns what one unit of them is worth.
template <class Getter>
__device__ inline float quantize_halves(Getter value, int width, int half_slabs, unsigned char* codes, int at, float& peak,
                                      float& squared_length) {
  peak = 0x1p-60f;
  for (int i = lane_id(); i < width; i += 32) peak = fmaxf(peak, fabsf(value(i)));
  peak = warp_max(peak);
  // A power of two, so that centres, which have 11 significant bits, lose nothing.
  const float step = __int_as_float(__float_as_int(peak) & 0x7f800000) * 0x1p-13f, multiplier = 1 / step;
  unsigned char* tile = codes + (long long)(at / TILE) * half_slabs * SLAB_BYTES;
  const SquaredLengths squared = quantize_row([&](int i) -> double { return value(i) * multiplier; }, width, half_slabs, tile, at % TILE);
  squared_length = squared.vector * step * step;
  return step;
}

struct FrameRowsArgs {
  const Value* rows;
  const double* origin;
  float* framed;
  double gain;
  long long count;
  int width;
  int metric;
};

extern "C" __global__ void frame_rows(const FrameRowsArgs a) {
  const long long at = global_warp();
  if (at >= a.count) return;
  const Value* row = a.rows + at * a.width;
  const Framed framed = {row, a.origin, unit_factor(row, a.width, a.metric), a.gain};
#pragma unroll 4
  for (int i = lane_id(); i < a.width; i += 32) a.framed[at * a.width + i] = framed(i);
}

struct QuantizeIvfCentresArgs {
  const float* centres;
  unsigned char* codes;
  float* steps;
  int count;  // the grid also covers the rows that fill the last tile
  int width;
  int half_slabs;
};

extern "C" __global__ void quantize_ivf_centres(const QuantizeIvfCentresArgs a) {
  const int at = global_warp();
  const auto value = [&](int i) { return a.centres[(long long)at * a.width + i]; };
  float peak, squared_length;
  const float step = quantize_halves(value, at < a.count ? a.width : 0, a.half_slabs, a.codes, at, peak, squared_length);
  if (lane_id() == 0) a.steps[at] = step;
}

struct QuantizeIvfRowsArgs {
  const Value* rows;
  const int* labels;  // -1 for a row that is in no list
  const int* slots;
  const double* origin;
  const float* centres;
  unsigned char* codes;
  float* scales;
  float* biases;
  int* positions;
  double gain;
  int first_position;
  int count;
  int width;
  int slabs;
  int metric;
};

extern "C" __global__ void quantize_ivf_rows(const QuantizeIvfRowsArgs a) {
  const long long at = global_warp();
  if (at >= a.count || a.labels[at] < 0) return;
  const long long slot = a.slots[at];
  const Value* row = a.rows + at * a.width;
  const float* own_centre = a.centres + (long long)a.labels[at] * a.width;
  const Framed framed = {row, a.origin, unit_factor(row, a.width, a.metric), a.gain};
  const auto centre = [&](int i) { return own_centre[i]; };
  const auto residual = [&](int i) { return framed(i) - own_centre[i]; };

  const float multiplier = BITS == 1 ? 0 : int8_multiplier(residual, a.width, a.slabs);
  double squared = 0, along_code = 0, centre_along_code = 0;
  for (int slab = 0; slab < a.slabs; ++slab) {
    const Four r = slab_of(residual, a.width, slab, a.slabs), c = slab_of(centre, a.width, slab, a.slabs);
    Four code;
    unsigned signs = 0;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      code.at[j] = BITS == 1 ? (r.at[j] > 0 ? 1.f : -1.f) : rintf(r.at[j] * multiplier);
      squared += r.at[j] * r.at[j], along_code += r.at[j] * code.at[j], centre_along_code += c.at[j] * code.at[j];
      // `signs_at(word w, s)` must give the four values of lane 8w + s.
      const unsigned of_lanes = BITS == 1 ? __ballot_sync(ALL_LANES, r.at[j] > 0) : 0;
      if ((lane_id() & 3) == j) signs = of_lanes >> 8 * (lane_id() >> 2 & 3);
    }
    unsigned char* target = a.codes + (slot * a.slabs + slab) * (16 * BITS);
    if (BITS == 8) ((unsigned*)target)[lane_id()] = as_bytes(code);
    else if (lane_id() < 16) target[lane_id()] = signs;
  }
  squared = warp_sum(squared), along_code = warp_sum(along_code), centre_along_code = warp_sum(centre_along_code);
  if (lane_id()) return;
  // With this scale the code's error is at right angles to the residual, so estimates lean neither way.
  const float scale = along_code > 0 ? squared / along_code : 0;
  a.scales[slot] = scale;
  a.biases[slot] = a.metric == DOT ? 0 : -scale * centre_along_code - squared / 2;
  a.positions[slot] = a.first_position + at;
}

struct QuantizeIvfQueriesArgs {
  const Value* queries;
  const double* origin;
  double* exact;
  unsigned char* half_codes;
  unsigned char* codes;
  float* facts;         // QueryFacts
  int* prober_counts;  // cleared here
  double gain;
  int count;  // the grid also covers the rows that fill the last tile
  int lists;
  int width;
  int slabs;
  int half_slabs;
  int metric;
};

extern "C" __global__ void quantize_ivf_queries(const QuantizeIvfQueriesArgs a) {
  for (long long list = global_thread(); list < a.lists; list += (long long)gridDim.x * blockDim.x) a.prober_counts[list] = 0;
  const long long at = global_warp();
  const Value* query = a.queries + at * a.width;
  const double unit = at < a.count ? warp_unit_factor(query, a.width, a.metric) : 0;
  double largest = 0x1p-1000;
  if (at < a.count) {
#pragma unroll 4
    for (int i = lane_id(); i < a.width; i += 32) {
      a.exact[at * a.width + i] = widen(query[i]);
      largest = fmax(largest, fabs(widen(query[i])));
    }
  }
  // A dot product's order does not change with the query's scale, but would with its origin.
  const Framed framed = a.metric == DOT ? Framed{query, nullptr, 1, 1 / warp_max(largest)} : Framed{query, a.origin, unit, a.gain};
  const int width = unit ? a.width : 0;
  QueryFacts facts;
  facts.half_step = quantize_halves(framed, width, a.half_slabs, a.half_codes, at, facts.peak, facts.squared_length);
  if (at >= a.count) return;

  const float multiplier = int8_multiplier(framed, width, a.slabs);
  for (int slab = 0; slab < a.slabs; ++slab) {
    Four code = slab_of(framed, width, slab, a.slabs);
    for (float& x : code.at) x *= multiplier;
    ((unsigned*)(a.codes + (at * a.slabs + slab) * SLAB_VALUES))[lane_id()] = as_bytes(code);
  }
  facts.step = unit ? 1 / multiplier : -1;
  if (lane_id() == 0) ((QueryFacts*)a.facts)[at] = facts;
}
