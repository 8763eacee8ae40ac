// Whether a list column's offsets are evenly spaced, so that its values are a matrix. One thread a list.
#include "runtime/basics.cuh"

struct SpacingArgs {
  const int* offsets;
  int* report;  // the first offset, the last, and 1 if any list differs in length from the first
  int lists;
};

extern "C" __global__ void even_spacing(const SpacingArgs a) {
  const long long at = global_thread();
  if (at == 0) a.report[0] = a.offsets[0], a.report[1] = a.offsets[a.lists];
  if (at < a.lists && a.offsets[at + 1] - a.offsets[at] != a.offsets[1] - a.offsets[0]) a.report[2] = 1;
}
