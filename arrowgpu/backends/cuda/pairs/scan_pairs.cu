// Lists the pairs whose codes are within reach. A block takes some visitors through a run of one cell's tiles.
#include "scan/scan.cuh"

struct ScanPairsArgs : ScanArgs {
  const int* items;  // [block][4]: its visitors' start and end, and its tiles'
  const int* visitors;
  const int* positions;
  const int* groups;  // null for one group
  int* counts;        // of each row's pairs; past `most_each` where some may be lost
  long long* pairs;
  unsigned long long* pair_count;
  long long most_pairs;
  int most_each;
  int at_home;  // whether the visitors are the cell's own rows, which meet only those after them
};

// A pair is dropped only if both its rows are cut, so a crowd soon costs no more writes.
__device__ inline bool append_candidates(const ScanPairsArgs& a, int visit, int first_slot, unsigned passing, const float*) {
  if (!passing) return false;
  const int slot = a.visitors[visit], one = a.positions[slot];
  const auto takes_another = [&](int row) { return __ldcg(a.counts + row) <= a.most_each && atomicAdd(a.counts + row, 1) < a.most_each; };
  for (; passing; passing &= passing - 1) {
    const int other_slot = first_slot + __ffs(passing) - 1, other = a.positions[other_slot];
    if ((a.at_home && other_slot <= slot) || (a.groups && a.groups[one] != a.groups[other])) continue;
    if (!(takes_another(one) | takes_another(other))) continue;
    const unsigned long long place = atomicAdd(a.pair_count, 1ull);
    if (place < a.most_pairs) a.pairs[place] = (long long)min(one, other) << 32 | max(one, other);
    else atomicMax(a.counts + one, a.most_each + 1), atomicMax(a.counts + other, a.most_each + 1);
  }
  return false;
}

extern "C" __global__ void SCAN_BOUNDS scan(const ScanPairsArgs a) {
  const int4 item = ((const int4*)a.items)[blockIdx.x];
  scan_tiles<EPILOGUE>(a, {item.x, item.y, item.z, item.w, 1});
}
