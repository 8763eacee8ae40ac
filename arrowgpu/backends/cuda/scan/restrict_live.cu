// Brings a filter on row positions into the quantized copy's order, as a bit a slot. One thread a slot.
#include "runtime/basics.cuh"

struct RestrictArgs {
  const unsigned* live;
  const int* positions;
  const bool* allowed;
  unsigned* restricted;
};

extern "C" __global__ void restrict_live(const RestrictArgs a) {
  const long long slot = global_thread();
  const unsigned passing = __ballot_sync(ALL_LANES, a.allowed[a.positions[slot]]);
  if (lane_id() == 0) a.restricted[slot / 32] = a.live[slot / 32] & passing;
}
