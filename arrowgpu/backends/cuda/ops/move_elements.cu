// Gathers the values of dense rows at the indices of sparse ones, or scatters entries to them. A block takes
// a run of entries and a thread a few, however the rows divide them. Indices may come in any order, and
// are distinct within a row. Bound by the memory sectors that the indices touch.
#include "ops/complex_ufuncs.cuh"

using Value = VALUE;
using Index = INDEX;
constexpr int THREADS = BLOCK_THREADS, MY_ENTRIES = ENTRIES, BLOCK_ENTRIES = THREADS * MY_ENTRIES;

struct ElementArgs {
  Rows<Value> dense;
  const Index* offsets;
  const Index* indices;
  Value* values;
  long long rows;
  long long entries;
};

// For a whole warp: the row that holds `entry`, probing 32 rows at a time.
__device__ inline Index warp_row_of(const ElementArgs& a, Index entry) {
  // Rows are often about equally long, so the first probes lie close around the proportional one.
  long long low = 0, high = a.rows;
  long long step = 8, from = (long long)((float)entry / (float)a.entries * (float)a.rows) - 16 * step;
  while (high - low > 1) {
    const long long probe = from + lane_id() * step;
    const int before = __popc(__ballot_sync(ALL_LANES, probe <= low || (probe < high && a.offsets[probe] <= entry)));
    if (before > 0) low = max(low, from + (before - 1) * step);
    if (before < 32) high = min(high, from + before * step);
    step = (high - low + 31) / 32, from = low;
  }
  return low;
}

// The last row from `low` to `high` that starts at or before `entry`.
__device__ inline Index row_between(const ElementArgs& a, Index low, Index high, Index entry) {
  for (Index left = high - low + 1; left > 1; left -= left / 2)
    if (a.offsets[low + left / 2] <= entry) low += left / 2;
  return low;
}

__device__ inline long long block_start() { return (long long)blockIdx.x * BLOCK_ENTRIES; }
__device__ inline int block_size(const ElementArgs& a) { return min(a.entries - block_start(), (long long)BLOCK_ENTRIES); }
// Within the block. A warp's entries lie together, so a thread's next is usually in the same row or the next.
__device__ inline int my_entry(int i) { return (threadIdx.x & ~31) * MY_ENTRIES + 32 * i + lane_id(); }

// Calls `use(i, place)` for each of this thread's entries, with its place in the dense rows.
template <class Use>
__device__ inline void each_entry(const ElementArgs& a, Use use) {
  __shared__ Index first_and_last_row[2];
  const Index first = block_start();
  const int size = block_size(a);
  Index indices[MY_ENTRIES];
#pragma unroll
  for (int i = 0; i < MY_ENTRIES; ++i) indices[i] = my_entry(i) < size ? __ldcs(a.indices + first + my_entry(i)) : 0;
  if (threadIdx.x < 64) {
    const Index row = warp_row_of(a, threadIdx.x < 32 ? first : first + (size - 1));
    if (lane_id() == 0) first_and_last_row[threadIdx.x / 32] = row;
  }
  __syncthreads();
  if (my_entry(0) >= size) return;
  const Index last_row = first_and_last_row[1];
  Index rows[MY_ENTRIES] = {row_between(a, first_and_last_row[0], last_row, first + my_entry(0))};
  if (MY_ENTRIES > 1) {
    Index row = rows[0], end = a.offsets[row + 1];
#pragma unroll
    for (int i = 1; i < MY_ENTRIES; ++i) {
      const Index entry = first + min(my_entry(i), size - 1);
      if (end <= entry) end = a.offsets[++row + 1];
      if (end <= entry) row = row_between(a, row + 1, last_row, entry), end = a.offsets[row + 1];
      rows[i] = row;
    }
  }
#pragma unroll
  for (int i = 0; i < MY_ENTRIES; ++i)
    if (my_entry(i) < size) use(i, const_cast<Value*>(a.dense[rows[i]]) + indices[i]);
}

extern "C" __global__ void __launch_bounds__(THREADS) gather_elements(const ElementArgs a) {
  Value found[MY_ENTRIES];
  each_entry(a, [&](int i, const Value* place) { found[i] = load_pack<Value>(place); });
  Value* values = a.values + block_start() + my_entry(0);
#pragma unroll
  for (int i = 0; i < MY_ENTRIES; ++i)
    if (my_entry(i) < block_size(a)) store_pack(values + 32 * i, found[i]);
}

template <bool ADD>
__device__ inline void scatter(const ElementArgs& a) {
  Value given[MY_ENTRIES];
#pragma unroll
  for (int i = 0; i < MY_ENTRIES; ++i)
    given[i] = load_pack<Value>(a.values + block_start() + min(my_entry(i), block_size(a) - 1));
  each_entry(a, [&](int i, Value* place) {
    if (ADD) given[i] = convert<Value>(ufunc::add(convert<CARRIER>(*place), convert<CARRIER>(given[i])));
    store_pack(place, given[i]);
  });
}

extern "C" __global__ void __launch_bounds__(THREADS) set_elements(const ElementArgs a) { scatter<false>(a); }
extern "C" __global__ void __launch_bounds__(THREADS) add_elements(const ElementArgs a) { scatter<true>(a); }
