// Each query's k nearest from two results that are sorted already. One thread a hit: its place is its own rank
// plus the count of those that beat it in the other result. Bound by the latency of the binary search.
#include "runtime/basics.cuh"

struct MergeSortedArgs {
  const double* earlier_distances;
  const long long* earlier_positions;
  const double* later_distances;
  const long long* later_positions;
  double* distances;
  long long* positions;
  long long queries;
  long long earlier_width;
  long long later_width;
  long long width;
  long long offset;  // from which the later positions count
};

// The NaN that fills short results comes last.
__device__ inline bool nearer(double x, double y) { return x < y || (y != y && x == x); }

extern "C" __global__ void merge_sorted(const MergeSortedArgs a) {
  const long long both = a.earlier_width + a.later_width, query = global_thread() / both;
  if (query >= a.queries) return;
  const long long at = global_thread() - query * both;
  const bool is_later = at >= a.earlier_width;
  const long long rank = is_later ? at - a.earlier_width : at;
  const long long earlier = query * a.earlier_width, later = query * a.later_width;
  const double distance = is_later ? a.later_distances[later + rank] : a.earlier_distances[earlier + rank];
  const double* others = is_later ? a.earlier_distances + earlier : a.later_distances + later;

  long long ahead = 0, most = is_later ? a.earlier_width : a.later_width;
  while (ahead < most) {
    const long long middle = (ahead + most) / 2;
    // Ties go to the earlier row.
    if (is_later ? !nearer(distance, others[middle]) : nearer(others[middle], distance)) ahead = middle + 1;
    else most = middle;
  }
  if (rank + ahead >= a.width) return;
  const long long position = is_later ? a.later_positions[later + rank] : a.earlier_positions[earlier + rank];
  a.distances[query * a.width + rank + ahead] = distance;
  a.positions[query * a.width + rank + ahead] = is_later && position >= 0 ? position + a.offset : position;
}
