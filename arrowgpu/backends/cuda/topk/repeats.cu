// Finds the rows that repeat an earlier one: a hash of each, a sort, and a comparison with the first of that hash.
// One warp a row; bound by one read of the column.
#include "runtime/values.cuh"

constexpr unsigned long long POSITION_MASK = 0x7fffffff;

struct RepeatsArgs {
  const Value* rows;
  const bool* valid;
  unsigned long long* keys;  // the hash above the position
  int* firsts;
  long long count;
  int width;
};

__device__ inline unsigned long long mixed(unsigned long long x) {
  x = (x ^ x >> 31) * 0x9e3779b97f4a7c15ull;
  x = (x ^ x >> 29) * 0xd6e8feb86659fd93ull;
  return x ^ x >> 32;
}

extern "C" __global__ void hash_rows(const RepeatsArgs a) {
  const long long position = global_warp();
  if (position >= a.count) return;
  const Value* row = a.rows + position * a.width;
  unsigned long long hash = lane_id() + 1;
  // Adding 0 makes the two zeros one.
#pragma unroll 4
  for (int i = lane_id(); i < a.width; i += 32) hash = mixed(hash + __double_as_longlong(widen(row[i]) + 0.0));
  for (int step = 16; step; step >>= 1) hash += __shfl_xor_sync(ALL_LANES, hash, step);
  if (a.valid && !a.valid[position]) hash = position;
  if (lane_id() == 0) a.keys[position] = mixed(hash) & ~POSITION_MASK | position;
}

// A row that only shares its hash with the first stands for itself, which costs time and nothing else.
__device__ inline void match(const RepeatsArgs& a, long long position, long long first) {
  bool equal = first != position && (!a.valid || (a.valid[position] && a.valid[first]));
  for (int i = lane_id(); equal && i < a.width; i += 32)
    equal = widen(a.rows[position * a.width + i]) == widen(a.rows[first * a.width + i]);
  equal = __all_sync(ALL_LANES, equal);
  if (lane_id() == 0) a.firsts[position] = equal ? first : position;
}

extern "C" __global__ void match_rows(const RepeatsArgs a) {
  const long long at = global_warp();
  if (at >= a.count) return;
  const unsigned long long hash = a.keys[at] & ~POSITION_MASK;
  long long low = at && a.keys[at - 1] >= hash ? 0 : at;
  for (long long high = at; low < high;) {
    const long long middle = (low + high) / 2;
    if (a.keys[middle] < hash) low = middle + 1;
    else high = middle;
  }
  match(a, a.keys[at] & POSITION_MASK, a.keys[low] & POSITION_MASK);
}

// For so few rows that reading all the earlier keys is quicker than a sort.
extern "C" __global__ void match_unsorted_rows(const RepeatsArgs a) {
  const long long position = global_warp();
  if (position >= a.count) return;
  const unsigned long long key = a.keys[position];
  int first = position;
#pragma unroll 8
  for (int at = lane_id(); at < position; at += 32)
    if ((a.keys[at] ^ key) <= POSITION_MASK) first = min(first, at);
  match(a, position, warp_min(first));
}
