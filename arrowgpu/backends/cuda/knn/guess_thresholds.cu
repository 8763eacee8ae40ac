// Sets each query's threshold from the scan of the sample, or from the radius if that is higher. One block a query.
#include "scan/quantized_layout.cuh"
#include "topk/select.cuh"

struct GuessArgs {
  const Seed* seeds;
  const unsigned char* states;
  const ScoreMap* score_maps;
  QueryBounds* query_bounds;
  int* seeds_reaching;  // how many seeds' upper bounds reach the threshold: a forecast of the full scan
  double radius;
  int metric;
  int seeds_per_query;
  int rank;
};

extern "C" __global__ void guess_thresholds(const GuessArgs a) {
  const Seed* seeds = a.seeds + (long long)blockIdx.x * a.seeds_per_query;
  int reaching = 0;
  if (a.states[blockIdx.x] == OPEN) {
    const float guess = kth_largest([&](int i) { return seeds[i].estimate; }, a.seeds_per_query, a.rank);
    const float at_radius = __double2float_rd(least_score(a.score_maps[blockIdx.x], a.radius, a.metric));
    const float threshold = fmaxf(guess, at_radius);
    for (int first = 0; first < a.seeds_per_query; first += blockDim.x) {
      const int i = first + threadIdx.x;
      reaching += __syncthreads_count(i < a.seeds_per_query && seeds[i].upper > threshold);
    }
    if (threadIdx.x == 0) a.query_bounds[blockIdx.x].threshold = threshold;
  }
  if (threadIdx.x == 0) a.seeds_reaching[blockIdx.x] = reaching;
}
