// Copies runs of hits to their places in a flat list, and numbers them. One warp a run; bound by memory.
#include "runtime/basics.cuh"

struct PlaceArgs {
  const double* from_distances;
  const long long* from_positions;
  const long long* runs;  // four rows: where each run starts, where it goes, its length and its query
  long long* queries;
  long long* ranks;
  long long* positions;
  double* distances;
  long long count;
};

extern "C" __global__ void place_hits(const PlaceArgs a) {
  const long long run = global_warp();
  if (run >= a.count) return;
  const long long from = a.runs[run], to = a.runs[a.count + run];
  const long long length = a.runs[2 * a.count + run], query = a.runs[3 * a.count + run];
  for (long long rank = lane_id(); rank < length; rank += 32) {
    a.queries[to + rank] = query;
    a.ranks[to + rank] = rank;
    a.positions[to + rank] = a.from_positions[from + rank];
    a.distances[to + rank] = a.from_distances[from + rank];
  }
}
