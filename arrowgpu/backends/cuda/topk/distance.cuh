// The direct float64 distance that defines a search's answer. Every kernel adds the terms one by one in
// the order of the dimensions, so a pair has the same bits whichever path reached it.
#pragma once
#include "runtime/values.cuh"

// `total` is the sum of squared or absolute differences, their largest, or the sum of products. For packed
// bits its two halves count those that differ and those set in either vector.
struct Sums { double total, row_squared, query_squared; };

__device__ inline double to_distance(Sums sums, int metric) {
  if (FAMILY == BIT_TERMS) {
    const double differing = (unsigned)__double2loint(sums.total), in_either = (unsigned)__double2hiint(sums.total);
    // Two empty sets are equal.
    return metric == BIT_HAMMING ? differing : differing / fmax(in_either, 1.0);
  }
  double distance = sums.total;
  if (metric == EUCLIDEAN) distance = sqrt(distance);
  if (metric == DOT) distance = 0.0 - distance;
  if (metric == COSINE) distance = fmax(1 - distance / product_of_lengths(sums.row_squared, sums.query_squared), 0.0);
  // Sums that overflowed both ways have no value: they rank last.
  return isnan(distance) ? INF_D : distance;
}

__device__ inline double unit_factor(double squared) { return has_direction(squared) ? 1 / sqrt(squared) : NAN_D; }

// To the centre of a cell: squared, under cosine from the row at length 1, and under `dot` the product.
// It is not finite for an unusable row.
__device__ inline double to_centre_distance(Sums sums, double unit, int metric) {
  return metric == COSINE ? fabs(1 - 2 * sums.total * unit + sums.query_squared) : sums.total;
}

template <int METRIC>
__device__ inline void add_term(Sums& sums, double x, double q) {
  if (METRIC == COSINE) {
    sums.row_squared = fma(x, x, sums.row_squared);
    sums.query_squared = fma(q, q, sums.query_squared);
  }
  const double difference = x - q;
  if (METRIC == EUCLIDEAN) sums.total = fma(difference, difference, sums.total);
  if (METRIC == COSINE || METRIC == DOT) sums.total = fma(x, q, sums.total);
  if (METRIC == MANHATTAN) sums.total += fabs(difference);
  if (METRIC == CHEBYSHEV) {
    // Compared as integers, so that a NaN stays, as it does in a sum.
    const long long size = __double_as_longlong(difference) & 0x7fffffffffffffffLL;
    sums.total = __longlong_as_double(max(__double_as_longlong(sums.total), size));
  }
  if (METRIC == BIT_HAMMING || METRIC == BIT_JACCARD) {
    const unsigned long long left = __double_as_longlong(x), right = __double_as_longlong(q);
    const unsigned in_either = METRIC == BIT_JACCARD ? __double2hiint(sums.total) + __popcll(left | right) : 0;
    sums.total = __hiloint2double(in_either, (unsigned)__double2loint(sums.total) + __popcll(left ^ right));
  }
}

template <int METRIC>
struct Known { static constexpr int value = METRIC; };

// Calls `body` with the metric's terms as a compile-time constant.
template <class Body>
__device__ inline auto with_terms(int metric, Body body) {
#if FAMILY == BIT_TERMS
  return metric == BIT_HAMMING ? body(Known<BIT_HAMMING>()) : body(Known<BIT_JACCARD>());
#elif FAMILY == ABSOLUTE_TERMS
  return metric == MANHATTAN ? body(Known<MANHATTAN>()) : body(Known<CHEBYSHEV>());
#else
  return metric == COSINE ? body(Known<COSINE>()) : metric == DOT ? body(Known<DOT>()) : body(Known<EUCLIDEAN>());
#endif
}

// Volatile, or the compiler spreads a batch's loads among its sums and waits for them one by one.
__device__ inline uint4 load_now(const uint4* source) {
  uint4 v;
  asm volatile("ld.global.nc.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(source));
  return v;
}

constexpr int PER_PACK = 16 / sizeof(Value);

template <int METRIC>
__device__ inline void add_pack(Sums& sums, uint4 bits, const double* query) {
  union { uint4 bits; Value values[PER_PACK]; } pack = {bits};
#pragma unroll
  for (int i = 0; i < PER_PACK; i += 2) {
    const double2 q = __ldg((const double2*)(query + i));
    add_term<METRIC>(sums, widen(pack.values[i]), q.x);
    add_term<METRIC>(sums, widen(pack.values[i + 1]), q.y);
  }
}

// Adds whole batches of PACKS 16-byte loads, from value `at` on, and returns where it stopped.
template <int METRIC, int PACKS>
__device__ inline long long add_packs(
    Sums& sums, const Value* row, const double* query, long long at, long long width) {
  for (; at + PACKS * PER_PACK <= width; at += PACKS * PER_PACK) {
    uint4 packs[PACKS];
#pragma unroll
    for (int p = 0; p < PACKS; ++p) packs[p] = load_now((const uint4*)(row + at) + p);
#pragma unroll
    for (int p = 0; p < PACKS; ++p) add_pack<METRIC>(sums, packs[p], query + at + p * PER_PACK);
  }
  return at;
}

template <int METRIC>
__device__ inline Sums sums_under(const Value* row, const double* query, long long width) {
  Sums sums = {0, 0, 0};
  long long at = 0;
  if (((unsigned long long)row | (unsigned long long)query) % 16 == 0) {
    at = add_packs<METRIC, (sizeof(Value) >= 4 ? 8 : 2 * sizeof(Value))>(sums, row, query, at, width);
    at = add_packs<METRIC, 1>(sums, row, query, at, width);
  }
#pragma unroll 8
  for (; at < width; ++at) add_term<METRIC>(sums, widen(row[at]), query[at]);
  return sums;
}

// A thread's loads follow one another, so ask for the start of its row all at once.
__device__ inline void prefetch(const Value* row, int width) {
  for (int at = 0; at < min(width * (int)sizeof(Value), 4096); at += 128)
    asm volatile("prefetch.global.L2 [%0];" ::"l"((const char*)row + at));
}

// One thread, one row.
__device__ inline Sums row_sums(const Value* row, const double* query, long long width, int metric) {
  return with_terms(metric, [&](auto terms) { return sums_under<decltype(terms)::value>(row, query, width); });
}

// 128 bytes of each of a warp's rows. The ninth pack spreads the rows over the banks.
using RowStage = uint4[32][9];

template <int METRIC>
__device__ inline Sums warp_sums_under(
    RowStage& stage, const Value* rows, int position, const double* query, long long width) {
  const long long packs = width / PER_PACK;
  const int lane = lane_id();
  Sums sums = {0, 0, 0};
  for (long long first = 0; first < packs; first += 8) {
    uint4 loaded[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const long long row = __shfl_sync(ALL_LANES, position, 4 * i + (lane >> 3));
      loaded[i] = load_now((const uint4*)rows + row * packs + min(first + (lane & 7), packs - 1));
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 8; ++i) stage[4 * i + (lane >> 3)][lane & 7] = loaded[i];
    __syncwarp();
#pragma unroll 2
    for (int p = 0; p < min(8LL, packs - first); ++p)
      add_pack<METRIC>(sums, stage[lane][p], query + (first + p) * PER_PACK);
  }
  return sums;
}

// As `row_sums`, for a whole warp at once: it loads its 32 rows together, which reaches the memory's speed.
__device__ inline Sums warp_row_sums(
    RowStage& stage, const Value* rows, int position, const double* query, long long width, int metric) {
  const bool aligned = ((unsigned long long)rows | width * sizeof(Value)) % 16 == 0;
  if (!aligned) return row_sums(rows + position * width, query, width, metric);
  return with_terms(metric, [&](auto terms) {
    return warp_sums_under<decltype(terms)::value>(stage, rows, position, query, width);
  });
}
