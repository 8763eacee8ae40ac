// Sets each query's threshold from the scan of the sample. One block a query.
#include "screen_layout.cuh"
#include "select.cuh"

struct GuessArgs {
  const Seed* seeds;
  const unsigned char* states;
  QueryBounds* query_bounds;
  int* seeds_reaching;  // how many seeds' upper bounds reach the threshold: a forecast of the full scan
  int seeds_per_query;
  int rank;
};

extern "C" __global__ void guess_thresholds(const GuessArgs a) {
  const Seed* seeds = a.seeds + (long long)blockIdx.x * a.seeds_per_query;
  int reaching = 0;
  if (a.states[blockIdx.x] == OPEN) {
    const float threshold = kth_largest([&](int i) { return seeds[i].estimate; }, a.seeds_per_query, a.rank);
    for (int first = 0; first < a.seeds_per_query; first += blockDim.x) {
      const int i = first + threadIdx.x;
      reaching += __syncthreads_count(i < a.seeds_per_query && seeds[i].upper > threshold);
    }
    if (threadIdx.x == 0) a.query_bounds[blockIdx.x].threshold = threshold;
  }
  if (threadIdx.x == 0) a.seeds_reaching[blockIdx.x] = reaching;
}
