// Float64 products on int8 tensor cores, by Ozaki's scheme (docs/internals/slow-float64.md).
//
// A vector is scaled by a power of two to 56-bit integers, and each is written as seven signed digits of base 256.
// They lie as digits[share][tile][digit][slab][vector][128], the highest first, in a quantized copy's slabs.
// A share is a run of the values that is scaled, and multiplied, on its own.
#pragma once
#include "scan/quantized_layout.cuh"

constexpr int DIGITS = 7;

// One for each vector of each share.
struct SplitFacts {
  double scale;  // of the highest digit; NaN if a value is not finite
  double total;  // the sum of the squares; for a column, the sum of its values times their rows' scales
  double unit;   // one over the length, or NaN if the vector has no direction
  double floor;  // a squared distance of twice the larger of two floors is accurate
};

// For each term, a product errs by less than this times the two scales.
constexpr double TERM_ERROR = 0x1p-38;
