// Readies queries for a direct search: a float64 copy and an empty answer. One warp a query.
#include "runtime/values.cuh"

struct WidenArgs {
  const Value* queries;
  double* exact;
  double* limits;
  int* limit_positions;
  int* listed_counts;
  int* hit_counts;
  int* saw_unusable;
  double radius;
  long long width;
  int count;
  int metric;
};

extern "C" __global__ void widen_queries(const WidenArgs a) {
  const long long at = global_warp();
  if (at >= a.count) return;
  const Value* query = a.queries + at * a.width;
  const bool usable = warp_unit_factor(query, a.width, a.metric);
  // An unusable query gets harmless values, and a limit that no row can beat.
#pragma unroll 4
  for (long long i = lane_id(); i < a.width; i += 32) a.exact[at * a.width + i] = usable ? widen(query[i]) : 1;
  if (lane_id()) return;
  a.limits[at] = usable ? a.radius : -INF_D, a.limit_positions[at] = usable ? 0x7fffffff : -1;
  a.listed_counts[at] = a.hit_counts[at] = 0;
  if (at == 0) *a.saw_unusable = 0;
}
