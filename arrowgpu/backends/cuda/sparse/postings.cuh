// What the sparse search's kernels share. The INDEX macro is the type of a matrix's offsets and indices.
#pragma once
#include "runtime/values.cuh"

using Index = INDEX;

// The rows whose sums a block holds at once. As in postings.py.
constexpr int POSTING_TILE = 4096;

template <class T, class Count>
__device__ inline Count count_below(const T* ascending, Count count, T value) {
  Count low = 0, high = count;
  while (low < high) {
    const Count middle = low + (high - low) / 2;
    if (ascending[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}
