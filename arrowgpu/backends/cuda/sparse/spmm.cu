// Sparse rows times a dense matrix, each sum in the order of its entries. One thread a result, so that a warp
// reads a row of the matrix together. The latency of memory bounds it.
#include "runtime/basics.cuh"

using Index = INDEX;

struct SpmmArgs {
  const Index* offsets;
  const Index* indices;  // null: each entry names the row of its own number
  const double* values;  // null for all 1
  const double* factors;
  double* out;
  long long count;
  long long columns;
};

extern "C" __global__ void spmm(const SpmmArgs a) {
  const long long cell = global_thread(), row = cell / a.columns, column = cell % a.columns;
  if (row >= a.count) return;
  const long long end = a.offsets[row + 1];
  double sum = 0;
#pragma unroll 4
  for (long long entry = a.offsets[row]; entry < end; ++entry) {
    const long long factor_row = a.indices ? a.indices[entry] : entry;
    sum = fma(a.values ? a.values[entry] : 1.0, a.factors[factor_row * a.columns + column], sum);
  }
  a.out[cell] = sum;
}
