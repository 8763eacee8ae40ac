// Adds shares of the columns' products to the totals, in order, so that the bits are the same at every call.
// A share has the upper triangle, and then a row of sums. One thread a cell.
#include "runtime/basics.cuh"

struct AddSharesArgs {
  const double* shares;
  double* totals;  // the whole symmetric matrix, then the sums
  long long columns;
  int share_count;
};

extern "C" __global__ void add_shares(const AddSharesArgs a) {
  const long long cell = global_thread(), out_row = cell / a.columns, column = cell % a.columns;
  if (out_row > a.columns || (out_row < a.columns && out_row > column)) return;
  double total = a.totals[cell];
#pragma unroll 8
  for (int share = 0; share < a.share_count; ++share) total += a.shares[share * (a.columns + 1) * a.columns + cell];
  a.totals[cell] = total;
  if (out_row < column) a.totals[column * a.columns + out_row] = total;
}
