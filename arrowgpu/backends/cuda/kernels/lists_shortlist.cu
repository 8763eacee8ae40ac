// From the groups' scores to the rows that are worth a true distance. One block a query, one warp a group;
// bound by reading the codes of a few groups again.
//
// The k or so best groups are opened first. The k-th highest lower score of their rows is the bar, and every
// row whose upper score reaches it is a candidate, in those groups or in any other.
#include "lists.cuh"
#include "scan_portable.cuh"
#include "select.cuh"

struct ShortlistArgs {
  const unsigned char* codes;
  const float* scales;
  const float* biases;
  const int* positions;
  const int* group_starts;
  const float* centre_lengths;
  const unsigned char* query_codes;
  const float* facts;  // QueryFacts
  const int* visits;   // Visit
  const int* line_lengths;
  float* scores;    // [query][stride]
  int* groups;      // [query][capacity]
  float* opened;    // [query][2][most_opened][GROUP]: upper scores, then lower ones
  int* candidates;  // [query][capacity]
  int* counts;      // past `capacity` where there was no room
  long long stride;
  int most_opened;  // at most `capacity`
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

// The product of a query's codes with those of row `lane_id()` of a group.
__device__ inline int group_product(const uint4* group, const uint4* query, int slabs) {
  const int lane = lane_id();
  int product = 0;
#if BITS == 1
  for (int slab = 0; slab < slabs; ++slab) {
    const uint4 loaded = __ldg(group + lane * slabs + slab);
    const unsigned words[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
    for (int chunk = 0; chunk < 8; ++chunk) {
      const unsigned bits = words[chunk >> 1] >> 4 * (chunk & 1);
      const uint4 signs = {signs_at(bits, 0), signs_at(bits, 1), signs_at(bits, 2), signs_at(bits, 3)};
      product = add_products(product, signs, __ldg(query + 8 * slab + chunk));
    }
  }
#else
  // Eight lanes share eight rows, so that each load is a whole line.
  int sums[8] = {};
#pragma unroll 1
  for (int at = lane & 7; at < 8 * slabs; at += 8) {
    uint4 rows[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) rows[i] = __ldg(group + ((lane & 24) + i) * 8 * slabs + at);
    const uint4 asked = __ldg(query + at);
#pragma unroll
    for (int i = 0; i < 8; ++i) sums[i] = add_products(sums[i], rows[i], asked);
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) {
#pragma unroll
    for (int step = 1; step < 8; step <<= 1) sums[i] += __shfl_xor_sync(ALL_LANES, sums[i], step);
    if ((lane & 7) == i) product = sums[i];
  }
#endif
  return product;
}

struct OpenedRow { long long slot; float upper, lower; };

// For a whole warp: the rows of the group at `place` in the query's line, one a lane.
__device__ inline OpenedRow open_group(const ShortlistArgs& a, long long query, int place) {
  const Visit* visits = (const Visit*)a.visits + query * a.effort;
  int first = 0;
  for (int span = a.effort; span > 1;) {
    span = (span + 31) / 32;
    const int mine = first + lane_id() * span;
    first += (__popc(__ballot_sync(ALL_LANES, mine < a.effort && visits[mine].first <= place)) - 1) * span;
  }
  const Visit visit = visits[first];
  const QueryFacts facts = ((const QueryFacts*)a.facts)[query];
  const long long first_slot = (long long)(a.group_starts[visit.list] + place - visit.first) * GROUP;
  const float scale = a.scales[first_slot + lane_id()], bias = a.biases[first_slot + lane_id()];
  // The centres' scores came from a float16 query, and were summed in float32.
  const float apart = a.metric == DOT ? a.centre_lengths[visit.list] : 2 * distance_to_centre(facts, visit.base);
  const float rounding = 0x1p-10f * facts.peak * apart + 0x1p-19f * (facts.squared_length + fabsf(visit.base));
  const int product = group_product(
      (const uint4*)a.codes + first_slot * a.slabs * BITS, (const uint4*)a.query_codes + query * a.slabs * 8, a.slabs);
  const float upper = upper_score(product, facts.step, visit.doubt, scale, bias) + visit.base;
  return {first_slot + lane_id(), upper, upper - 2 * visit.doubt * scale - rounding};
}

// Lists the places in a line whose scores reach `least`, as far as there is room, and returns how many do.
__device__ inline int list_reaching(const float* scores, int length, float least, int* places, int room, int& count) {
#pragma unroll 1
  for (int first = threadIdx.x; first < length; first += 4 * blockDim.x) {
    float loaded[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) loaded[i] = first + i * blockDim.x < length ? scores[first + i * blockDim.x] : -INF_F;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (!(loaded[i] >= least)) continue;
      const int at = atomicAdd(&count, 1);
      if (at < room) places[at] = first + i * blockDim.x;
    }
  }
  __syncthreads();
  return count;
}

// A score that k groups reach, or every group that has a row to find, and not many more.
__device__ inline float reached_by(const float* scores, int length, int k) {
  if (length <= k) return LOWEST_F;
  if (4 * k > blockDim.x) return fmaxf(kth_largest([&](int i) { return scores[i]; }, length, k), LOWEST_F);
  float top = LOWEST_F;
#pragma unroll 8
  for (int i = threadIdx.x; i < length; i += blockDim.x) top = fmaxf(top, scores[i]);
  // With as many items as threads, each thread is asked only for its own.
  return kth_largest([&](int) { return top; }, blockDim.x, k);
}

extern "C" __global__ void __launch_bounds__(256, 4) shortlist(const ShortlistArgs a) {
  __shared__ int first_count, later_count, candidate_count;
  if (threadIdx.x == 0) first_count = later_count = candidate_count = 0;
  __syncthreads();
  const long long query = blockIdx.x;
  const int length = a.line_lengths[query], warp = threadIdx.x >> 5, warps = blockDim.x >> 5;
  float* scores = a.scores + query * a.stride;
  int* groups = a.groups + query * a.capacity;
  float* uppers = a.opened + query * 2 * a.most_opened * GROUP;
  float* lowers = uppers + (long long)a.most_opened * GROUP;
  const auto propose = [&](long long slot) {
    const int at = atomicAdd(&candidate_count, 1);
    if (at < a.capacity) a.candidates[query * a.capacity + at] = a.positions[slot];
  };

  const int opened = list_reaching(scores, length, reached_by(scores, length, a.k), groups, a.most_opened, first_count);
  bool fits = opened <= a.most_opened;
  if (fits) {
    for (int i = warp; i < opened; i += warps) {
      const int place = groups[i];
      const OpenedRow row = open_group(a, query, place);
      uppers[i * GROUP + lane_id()] = row.upper, lowers[i * GROUP + lane_id()] = row.lower;
      if (lane_id() == 0) scores[place] = -INF_F, groups[i] = row.slot / GROUP;
    }
    __syncthreads();
    const auto lower = [&](int i) { return lowers[i]; };
    const float bar = opened * GROUP < a.k ? LOWEST_F : fmaxf(kth_largest(lower, opened * GROUP, a.k), LOWEST_F);
    for (int i = threadIdx.x; i < opened * GROUP; i += blockDim.x)
      if (uppers[i] >= bar) propose((long long)groups[i / GROUP] * GROUP + lane_id());
    __syncthreads();

    const int later = list_reaching(scores, length, bar, groups, a.capacity, later_count);
    fits = later <= a.capacity;
    for (int i = warp; fits && i < later; i += warps) {
      const OpenedRow row = open_group(a, query, groups[i]);
      if (row.upper >= bar) propose(row.slot);
    }
    __syncthreads();
  }
  if (threadIdx.x == 0) a.counts[query] = fits ? candidate_count : a.capacity + 1;
}
