// Gathers the values of dense rows at the indices of sparse ones, or scatters entries to them. A block takes
// a run of entries and a thread one or two, however the rows divide them. Indices may come in any order, and
// are distinct within a row. Bound by the memory sectors that the indices touch.
#include "complex_ufuncs.cuh"

using Value = VALUE;
using Index = INDEX;
constexpr int THREADS = 256, MY_ENTRIES = ENTRIES, BLOCK_ENTRIES = THREADS * MY_ENTRIES;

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

// Calls `use(i, place)` for each of this thread's entries, with its place in the dense rows.
template <class Use>
__device__ inline void each_entry(const ElementArgs& a, Use use) {
  __shared__ Index first_and_last_row[2];
  const long long first = (long long)blockIdx.x * BLOCK_ENTRIES, last = min(first + BLOCK_ENTRIES, a.entries) - 1;
  Index entries[MY_ENTRIES], indices[MY_ENTRIES], rows[MY_ENTRIES];
#pragma unroll
  for (int i = 0; i < MY_ENTRIES; ++i) {
    entries[i] = min(first + i * THREADS + threadIdx.x, last);
    indices[i] = __ldcs(a.indices + entries[i]);
  }
  if (threadIdx.x < 64) {
    const Index row = warp_row_of(a, threadIdx.x < 32 ? first : last);
    if (lane_id() == 0) first_and_last_row[threadIdx.x / 32] = row;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < MY_ENTRIES; ++i) rows[i] = first_and_last_row[0];
  for (Index left = first_and_last_row[1] - first_and_last_row[0] + 1; left > 1; left -= left / 2) {
#pragma unroll
    for (int i = 0; i < MY_ENTRIES; ++i)
      if (a.offsets[rows[i] + left / 2] <= entries[i]) rows[i] += left / 2;
  }
#pragma unroll
  for (int i = 0; i < MY_ENTRIES; ++i)
    if (first + i * THREADS + threadIdx.x <= last) use(i, const_cast<Value*>(a.dense[rows[i]]) + indices[i]);
}

__device__ inline long long my_entry(int i) { return (long long)blockIdx.x * BLOCK_ENTRIES + i * THREADS + threadIdx.x; }

extern "C" __global__ void __launch_bounds__(THREADS) gather_elements(const ElementArgs a) {
  Value found[MY_ENTRIES];
  each_entry(a, [&](int i, const Value* place) { found[i] = load_pack<Value>(place); });
#pragma unroll
  for (int i = 0; i < MY_ENTRIES; ++i)
    if (my_entry(i) < a.entries) store_pack(a.values + my_entry(i), found[i]);
}

template <bool ADD>
__device__ inline void scatter(const ElementArgs& a) {
  Value given[MY_ENTRIES];
#pragma unroll
  for (int i = 0; i < MY_ENTRIES; ++i) given[i] = load_pack<Value>(a.values + min(my_entry(i), a.entries - 1));
  each_entry(a, [&](int i, Value* place) {
    if (ADD) given[i] = convert<Value>(ufunc::add(convert<CARRIER>(*place), convert<CARRIER>(given[i])));
    store_pack(place, given[i]);
  });
}

extern "C" __global__ void __launch_bounds__(THREADS) set_elements(const ElementArgs a) { scatter<false>(a); }
extern "C" __global__ void __launch_bounds__(THREADS) add_elements(const ElementArgs a) { scatter<true>(a); }
