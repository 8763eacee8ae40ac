// Writes shifted rows out in float64, for cuBLAS. A thread takes one column of a few rows; memory bounds it.
#include "runtime/shifted_rows.cuh"

constexpr int ROWS_EACH = 4;

struct ShiftRowsArgs : ShiftedRowsArgs {
  double* out;
};

extern "C" __global__ void shift_rows(const ShiftRowsArgs a) {
  const long long column = global_thread() % a.columns, first = global_thread() / a.columns * ROWS_EACH;
  if (first >= a.count) return;
  double values[ROWS_EACH], scales[ROWS_EACH];
#pragma unroll
  for (int i = 0; i < ROWS_EACH; ++i) {
    const long long row = min(first + i, a.count - 1);
    values[i] = column < a.width ? widen(a.rows[row][column]) : target_at(a, row, column);
    scales[i] = a.scales ? a.scales[row] : 1;
  }
  const double shift = a.shift[column];
#pragma unroll
  for (int i = 0; i < ROWS_EACH; ++i)
    if (first + i < a.count) a.out[(first + i) * a.columns + column] = shifted(values[i], shift, scales[i]);
}
