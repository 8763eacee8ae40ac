// From the groups' scores to the rows that are worth a true distance. One block a query, and eight lanes a
// quarter of a group; bound by reading the codes of a few quarters again.
//
// The best quarters of the k or so best groups are opened first. The k-th highest lower score of their rows
// is the bar. Every other quarter that may reach it is opened too, which may raise it. The rows whose upper
// scores then reach the bar are the candidates.
#include "ivf/ivf_layout.cuh"
#include "scan/scan_portable.cuh"

struct ShortlistArgs {
  const unsigned char* codes;
  const float* scales;
  const float* biases;
  const int* positions;
  const int* group_starts;
  const float* centre_lengths;
  const unsigned char* query_codes;
  const float* facts;  // QueryFacts
  const int* probes;   // Probe
  const int* group_counts;
  const float* scores;  // GroupScore [query][stride]
  int* quarters;        // [query][most_opened]: their places among the scores, and once opened, in the lists
  float* opened;        // [query][2][most_opened][QUARTER]: upper scores, then lower ones
  int* candidates;      // [query][capacity]
  int* counts;          // past `capacity` where there was no room
  long long stride;
  int most_opened;
  int capacity;
  int effort;
  int slabs;
  int metric;
  int k;
};

__device__ inline int add_products(int sum, uint4 left, uint4 right) {
  sum = add_products(add_products(sum, left.x, right.x), left.y, right.y);
  return add_products(add_products(sum, left.z, right.z), left.w, right.w);
}

// The product of a query's codes with those of row `lane_id() % 8` of a quarter.
__device__ inline int quarter_product(const uint4* quarter, const uint4* query, int slabs) {
  const int own = lane_id() & 7;
  int product = 0;
#if BITS == 1
  for (int slab = 0; slab < slabs; ++slab) {
    const uint4 loaded = __ldg(quarter + own * slabs + slab);
    const unsigned words[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
    for (int chunk = 0; chunk < 8; ++chunk) {
      const unsigned bits = words[chunk >> 1] >> 4 * (chunk & 1);
      const uint4 signs = {signs_at(bits, 0), signs_at(bits, 1), signs_at(bits, 2), signs_at(bits, 3)};
      product = add_products(product, signs, __ldg(query + 8 * slab + chunk));
    }
  }
#else
  for (int slab = 1; slab < min(slabs, 16); ++slab) asm volatile("prefetch.global.L2 [%0];" ::"l"(quarter + (own * slabs + slab) * 8));
  // The eight lanes share each row, so that a load is a whole segment.
  int sums[QUARTER] = {};
#pragma unroll 1
  for (int at = own; at < 8 * slabs; at += 8) {
    uint4 rows[QUARTER];
#pragma unroll
    for (int i = 0; i < QUARTER; ++i) rows[i] = __ldg(quarter + i * 8 * slabs + at);
    const uint4 asked = __ldg(query + at);
#pragma unroll
    for (int i = 0; i < QUARTER; ++i) sums[i] = add_products(sums[i], rows[i], asked);
  }
#pragma unroll
  for (int i = 0; i < QUARTER; ++i) {
#pragma unroll
    for (int step = 1; step < 8; step <<= 1) sums[i] += __shfl_xor_sync(ALL_LANES, sums[i], step);
    if (own == i) product = sums[i];
  }
#endif
  return product;
}

// The probe to which a group of the query's scores belongs. The eight lanes try eight at once.
__device__ inline Probe probe_of(const Probe* probes, int effort, int group) {
  int first = 0;
  for (int span = effort; span > 1;) {
    span = (span + 7) / 8;
    const int mine = first + (lane_id() & 7) * span;
    const unsigned before = __ballot_sync(ALL_LANES, mine < effort && probes[mine].first <= group);
    first += (__popc(before >> (lane_id() & 24) & 255) - 1) * span;
  }
  return probes[first];
}

// The rows of one query's opened quarters.
struct Opened {
  int* quarters;
  float *uppers, *lowers;
  int count = 0;

  __device__ Opened(const ShortlistArgs& a, long long query)
      : quarters(a.quarters + query * a.most_opened),
        uppers(a.opened + query * 2 * a.most_opened * QUARTER),
        lowers(uppers + (long long)a.most_opened * QUARTER) {}

  // Opens the quarters that have been listed since the last call, and returns the bar.
  __device__ float open_up_to(const ShortlistArgs& a, long long query, int listed) {
    const QueryFacts facts = ((const QueryFacts*)a.facts)[query];
    for (int first = count + 4 * (threadIdx.x >> 5); first < listed; first += blockDim.x / 8) {
      // Lanes with no quarter of their own repeat the last, since the whole warp must vote and shuffle.
      const int at = first + (lane_id() >> 3), place = quarters[min(at, listed - 1)];
      const Probe probe = probe_of((const Probe*)a.probes + query * a.effort, a.effort, place / 4);
      const int quarter = 4 * (a.group_starts[probe.list] - probe.first) + place;
      const long long first_slot = (long long)quarter * QUARTER;
      const float scale = a.scales[first_slot + (lane_id() & 7)], bias = a.biases[first_slot + (lane_id() & 7)];
      // The centres' scores came from a float16 query, and were summed in float32.
      const float apart = a.metric == DOT ? a.centre_lengths[probe.list] : 2 * sqrtf(fmaxf(-2 * probe.base, 0));
      const float rounding = 0x1p-10f * facts.peak * apart + 0x1p-19f * (fabsf(probe.base) + (a.metric == DOT ? 0 : facts.squared_length));
      const int product = quarter_product(
          (const uint4*)a.codes + first_slot * a.slabs * BITS, (const uint4*)a.query_codes + query * a.slabs * 8, a.slabs);
      const float upper = upper_score(product, facts.step, probe.doubt, scale, bias) + probe.base;
      __syncwarp();
      if (at >= listed) continue;
      quarters[at] = quarter;
      uppers[at * QUARTER + (lane_id() & 7)] = upper;
      lowers[at * QUARTER + (lane_id() & 7)] = upper - 2 * probe.doubt * scale - rounding;
    }
    count = listed;
    __syncthreads();
    if (count * QUARTER < a.k) return LOWEST_F;
    return fmaxf(kth_largest([&](int i) { return lowers[i]; }, count * QUARTER, a.k), LOWEST_F);
  }
};

// A thread's share of a query's scores is every blockDim.x-th score. Its best two mostly spare it a second reading.
struct Share {
  const float* scores;
  int length, best_place = 0;
  float best = -INF_F, second = -INF_F;

  __device__ Share(const float* scores, int length) : scores(scores), length(length) {
    read([&](int place, float score) {
      second = fmaxf(second, fminf(best, score));
      if (score > best) best = score, best_place = place;
    });
  }

  template <class Take>
  __device__ void read(Take take) const {
#pragma unroll 1
    for (int first = threadIdx.x; first < length; first += 8 * blockDim.x) {
      float loaded[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) loaded[i] = first + i * blockDim.x < length ? __ldg(scores + first + i * blockDim.x) : -INF_F;
#pragma unroll
      for (int i = 0; i < 8; ++i) take(first + i * blockDim.x, loaded[i]);
    }
  }

  template <class Take>
  __device__ void each_reaching(float least, Take take) const {
    if (second >= least) read([&](int place, float score) { if (score >= least) take(place, GroupScore{score}); });
    else if (best >= least) take(best_place, GroupScore{best});
  }

  // A score that k of the query's groups reach, and not many more; or every group that has a row to find.
  __device__ float reached_by(int k) const {
    if (length <= k) return LOWEST_F;
    // With as many items as threads, each thread is asked only for its own.
    const bool few = 4 * k <= blockDim.x;
    return fmaxf(kth_largest([&](int i) { return few ? best : __ldg(scores + i); }, few ? blockDim.x : length, k), LOWEST_F);
  }
};

extern "C" __global__ void __launch_bounds__(256, 4) shortlist(const ShortlistArgs a) {
  __shared__ int listed, proposed;
  if (threadIdx.x == 0) listed = proposed = 0;
  __syncthreads();
  const long long query = blockIdx.x;
  const Share share(a.scores + query * a.stride, a.group_counts[query]);
  Opened opened(a, query);

  const float first_least = share.reached_by(a.k);
  float bar = first_least;
#pragma unroll 1
  for (int round = 0; round < 2; ++round) {
    share.each_reaching(bar, [&](int place, GroupScore score) {
      const bool best = round == 0 || score.value < first_least, rest = round == 1 && score.of_the_rest() >= bar;
      int at = best || rest ? atomicAdd(&listed, best + 3 * rest) : 0;
#pragma unroll 1
      for (int quarter = 0; quarter < 4; ++quarter)
        if ((quarter == score.best_quarter() ? best : rest) && at < a.most_opened) opened.quarters[at++] = 4 * place + quarter;
    });
    __syncthreads();
    const int count = listed;
    if (count > a.most_opened) {
      if (threadIdx.x == 0) a.counts[query] = a.capacity + 1;
      return;
    }
    if (round == 0 || count > opened.count) bar = opened.open_up_to(a, query, count);
  }

  for (int i = threadIdx.x; i < opened.count * QUARTER; i += blockDim.x) {
    if (!(opened.uppers[i] >= bar)) continue;
    const int at = atomicAdd(&proposed, 1);
    if (at < a.capacity) a.candidates[query * a.capacity + at] = a.positions[opened.quarters[i / QUARTER] * QUARTER + i % QUARTER];
  }
  __syncthreads();
  if (threadIdx.x == 0) a.counts[query] = proposed;
}
