// What gather and scatter must know of their positions before they write. One thread a position, in a
// grid-wide loop. Bound by reading them.
#include "runtime/basics.cuh"

struct BoundsArgs {
  const long long* positions;
  long long* bounds;  // the lowest and the highest, both starting at 0
  long long count;
};

extern "C" __global__ void position_bounds(const BoundsArgs a) {
  long long lowest = 0, highest = 0;
#pragma unroll 4
  for (long long i = global_thread(); i < a.count; i += (long long)gridDim.x * blockDim.x)
    lowest = min(lowest, a.positions[i]), highest = max(highest, a.positions[i]);
  lowest = ~warp_max(~lowest), highest = warp_max(highest);
  if (lane_id() == 0 && lowest < 0) atomicMin(a.bounds, lowest);
  if (lane_id() == 0) atomicMax(a.bounds + 1, highest);
}

struct WritersArgs {
  const long long* positions;
  long long* writers;  // for each row, starting at -1
  long long count;
};

extern "C" __global__ void last_writers(const WritersArgs a) {
  for (long long i = global_thread(); i < a.count; i += (long long)gridDim.x * blockDim.x)
    atomicMax(a.writers + a.positions[i], i);
}
