// Rows of any value type, with float64 targets beside them, as ([row, targets] - shift) * scale in float64.
#pragma once
#include "runtime/values.cuh"

struct ShiftedRowsArgs {
  Rows<Value> rows;
  const double* targets;  // null if there are none
  const double* shift;
  const double* scales;  // null for all 1
  long long count;
  long long width;    // of `rows`
  long long columns;  // of `rows` and `targets` together
};

__device__ inline double target_at(const ShiftedRowsArgs& a, long long row, long long column) {
  return a.targets[row * (a.columns - a.width) + (column - a.width)];
}

// A row that is left out may hold NaN, which a product with 0 would keep.
__device__ inline double shifted(double x, double shift, double scale) {
  return scale != 0 ? (x - shift) * scale : 0;
}
