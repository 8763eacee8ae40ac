// From the centres' scores to the work of the scan: each query chooses its lists, and a counting sort then
// groups the probes by list. Which prober of a list comes first is left to chance, and changes no result.
#include "ivf/ivf_layout.cuh"

constexpr int ITEM_PROBERS = 128;

struct RestrictListsArgs {
  const int* group_starts;
  const int* positions;
  const bool* allowed;
  const float* biases;
  const float* centre_biases;
  float* restricted;
  float* restricted_centres;
};

// One block a list. Rows that a filter hides get a bias of -inf, and so does a list that it leaves empty.
extern "C" __global__ void restrict_lists(const RestrictListsArgs a) {
  const long long end = (long long)a.group_starts[blockIdx.x + 1] * GROUP;
  bool any = false;
  for (long long slot = (long long)a.group_starts[blockIdx.x] * GROUP + threadIdx.x; slot < end; slot += blockDim.x) {
    const float bias = a.biases[slot];
    const bool passes = bias > -INF_F && a.allowed[a.positions[slot]];
    a.restricted[slot] = passes ? bias : -INF_F;
    any |= passes;
  }
  any = __syncthreads_or(any);
  if (threadIdx.x == 0) a.restricted_centres[blockIdx.x] = any ? a.centre_biases[blockIdx.x] : -INF_F;
}

struct ChooseListsArgs {
  const float* scores;
  const float* facts;  // QueryFacts
  const int* group_starts;
  int* probes;  // Probe [query][effort]; those left over have list -1, and start where the scores end
  int* turns;   // [query][effort]: its place among the list's probers
  int* prober_counts;
  int* group_counts;
  long long stride;
  float query_doubt;  // the doubt that one step of the query's codes adds
  float row_doubt;    // and that which one unit of distance from the centre adds
  int lists;
  int effort;
  int metric;
  int staged;  // whether shared memory has room for a query's scores
};

// One block a query; bound by the passes of the selection.
extern "C" __global__ void __launch_bounds__(1024, 2) choose_lists(const ChooseListsArgs a) {
  const long long query = blockIdx.x;
  const QueryFacts facts = ((const QueryFacts*)a.facts)[query];
  const float* scores = a.scores + query * a.stride;
  extern __shared__ float4 staged_scores[];
  if (a.staged) {
#pragma unroll 4
    for (int i = threadIdx.x; i < a.stride / 4; i += blockDim.x) staged_scores[i] = __ldg((const float4*)scores + i);
    __syncthreads();
  }
  const auto score = [&](int list) { return a.staged ? ((const float*)staged_scores)[list] : __ldg(scores + list); };
  Probe* probes = (Probe*)a.probes + query * a.effort;
  const float least = facts.step < 0 ? INF_F : fmaxf(kth_largest(score, a.lists, a.effort), LOWEST_F);

  int above = 0, level = 0;
#pragma unroll 4
  for (int list = threadIdx.x; list < a.lists; list += blockDim.x) above += score(list) > least, level += score(list) == least;
  long long total;
  const long long before = sum_before(paired(above, level), total);
  const int chosen = min(a.effort, low_of(total) + high_of(total));
  above = low_of(before), level = low_of(total) + high_of(before);
#pragma unroll 4
  for (int list = threadIdx.x; list < a.lists; list += blockDim.x) {
    if (!(score(list) >= least)) continue;
    const int place = score(list) > least ? above++ : level++;
    if (place < chosen) probes[place].list = list;
  }
  __syncthreads();

  int length = 0;
  for (int first = 0; first < a.effort; first += blockDim.x) {
    const int place = first + threadIdx.x;
    Probe probe = {-1, 0, 0, 0};
    int groups = 0;
    if (place < chosen) {
      probe.list = probes[place].list;
      probe.base = score(probe.list) - (a.metric == DOT ? 0 : facts.squared_length / 2);
      groups = a.group_starts[probe.list + 1] - a.group_starts[probe.list];
      a.turns[query * a.effort + place] = atomicAdd(a.prober_counts + probe.list, 1);
      const float reach = sqrtf(a.metric == DOT ? facts.squared_length : fmaxf(-2 * probe.base, 0));
      probe.doubt = hypotf(facts.step * a.query_doubt, reach * a.row_doubt);
    }
    probe.first = length + sum_before(groups, total);
    length += total;
    if (place < a.effort) probes[place] = probe;
  }
  if (threadIdx.x == 0) a.group_counts[query] = length;
}

struct CountWorkArgs {
  const int* group_starts;
  const int* prober_counts;
  int* starts;  // [list][2]: its first prober and its first item
  int* tally;   // the number of items, and how many have been handed out
  int lists;
  int item_groups;
};

// One block; a thread takes a run of lists.
extern "C" __global__ void __launch_bounds__(1024) count_work(const CountWorkArgs a) {
  const auto work_of = [&](int list) {
    const int probers = a.prober_counts[list], groups = a.group_starts[list + 1] - a.group_starts[list];
    return paired(probers, (probers + ITEM_PROBERS - 1) / ITEM_PROBERS * ((groups + a.item_groups - 1) / a.item_groups));
  };
  const int each = (a.lists + blockDim.x - 1) / blockDim.x, first = threadIdx.x * each, end = min(first + each, a.lists);
  long long mine = 0, total;
#pragma unroll 4
  for (int list = first; list < end; ++list) mine += work_of(list);
  long long before = sum_before(mine, total);
  for (int list = first; list < end; ++list) {
    ((int2*)a.starts)[list] = {low_of(before), high_of(before)};
    before += work_of(list);
  }
  if (threadIdx.x == 0) a.tally[0] = high_of(total), a.tally[1] = 0;
}

struct PlaceProbesArgs {
  const int* probes;  // Probe
  const int* turns;
  const int* group_starts;
  const int* prober_counts;
  const int* starts;
  int* probers;  // by list: a query, and in the last `place_bits` which of its probes this is
  int* items;     // WorkItem
  int count;
  int effort;
  int place_bits;
  int item_groups;
};

// One thread a probe. Items over the same rows lie together, so that they meet in the L2 cache.
extern "C" __global__ void place_probes(const PlaceProbesArgs a) {
  const int probe = global_thread();
  const int list = probe < a.count ? ((const Probe*)a.probes)[probe].list : -1;
  if (list < 0) return;
  const int2 start = ((const int2*)a.starts)[list];
  const int turn = a.turns[probe];
  a.probers[start.x + turn] = probe / a.effort << a.place_bits | probe % a.effort;
  if (turn % ITEM_PROBERS) return;

  const int probers = a.prober_counts[list], first_group = a.group_starts[list];
  const int groups = a.group_starts[list + 1] - first_group;
  WorkItem* item = (WorkItem*)a.items + start.y + turn / ITEM_PROBERS;
  for (int skipped = 0; skipped < groups; skipped += a.item_groups) {
    *item = {start.x + turn, first_group + skipped, skipped, (short)min(probers - turn, ITEM_PROBERS),
             (short)min(groups - skipped, a.item_groups)};
    item += (probers + ITEM_PROBERS - 1) / ITEM_PROBERS;
  }
}
