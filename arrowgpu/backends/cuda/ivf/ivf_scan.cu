// Multiplies each list by the queries that probe it, and keeps a GroupScore for each group of 32 rows.
//
// Blocks draw work items until none is left. An item's queries are gathered into shared memory, and its rows
// pass through a ring of slabs. A warp takes 16 queries by 128 rows, as in the other scans. Two blocks share
// a multiprocessor, so that one's start and epilogues overlap the other's products, which bound the kernel.
#include "ivf/ivf_layout.cuh"
#include "scan/scan_portable.cuh"
#if HOPPER
#include "runtime/hopper.cuh"
#endif

constexpr int RING = HOPPER ? 3 : STAGES;
constexpr int TILE_GROUPS = TILE / GROUP;
constexpr int ROW_BYTES = SLABS * SLAB_VALUES * BITS / 8;
constexpr bool QUERIES_STAY = HOPPER && SLABS <= RING;

struct ScanListsArgs {
  const unsigned char* codes;
  const float* scales;
  const float* biases;
  const unsigned char* query_codes;
  const float* facts;  // QueryFacts
  const int* probes;   // Probe
  const int* probers;
  const int* items;  // WorkItem
  int* tally;
  float* scores;  // GroupScore [query][stride]
  long long stride;
  int effort;
  int place_bits;
};

// Four floats of padding put the groups that a warp reads together in different banks.
struct RowFactors { float scales[TILE_GROUPS][GROUP + 4], biases[TILE_GROUPS][GROUP + 4]; };

// Its size is in launches.py.
struct ListMemory {
  Stage stages[RING];
  RowFactors factors[RING];
  int next_item[2];
};

__device__ inline void copy_chunk(unsigned char* target, const void* source, bool wanted) {
#if ASYNC_COPIES
  asm volatile("{ .reg .pred wanted; setp.ne.b32 wanted, %2, 0; @wanted cp.async.cg.shared.global [%0], [%1], 16; }"
               ::"r"((unsigned)__cvta_generic_to_shared(target)), "l"(source), "r"((int)wanted) : "memory");
#else
  if (wanted) *(uint4*)target = __ldg((const uint4*)source);
#endif
}

// Brings an item's slabs in order. A thread copies one chunk of four rows, a group apart, and of four
// queries. Rows past the item's rows or queries keep what they held: their products are never looked at.
struct Loader {
  const unsigned char* rows;
  int queries[4], first_group, groups_left, slab = 0, stage = 0, factors = 0;
  bool first_tile = true;

  __device__ Loader(const ScanListsArgs& a, WorkItem item) : first_group(item.first_group), groups_left(item.groups) {
    const int tile_row = threadIdx.x >> 3, chunk = threadIdx.x & 7;
    rows = a.codes + ((long long)first_group * GROUP + tile_row) * ROW_BYTES + (BITS == 8 ? 16 * chunk : 4 * (chunk >> 1));
#pragma unroll
    for (int i = 0; i < 4; ++i)
      queries[i] = tile_row + 32 * i < item.probers ? a.probers[item.first_prober + tile_row + 32 * i] >> a.place_bits : -1;
  }

  __device__ void load_next(const ScanListsArgs& a, ListMemory& memory) {
    if (groups_left > 0) {
      load_rows(memory.stages[stage].rows);
      if (first_tile || !QUERIES_STAY) load_queries(a, memory.stages[QUERIES_STAY ? slab : stage].queries);
      if (slab == 0 && threadIdx.x < 64) load_factors(a, memory.factors[factors]);
      stage = stage + 1 == RING ? 0 : stage + 1;
      rows += ROW_BYTES / SLABS;
      if (++slab == SLABS) {
        slab = 0, first_tile = false, groups_left -= TILE_GROUPS, first_group += TILE_GROUPS;
        rows += (TILE - 1) * ROW_BYTES;
        factors = factors + 1 == RING ? 0 : factors + 1;
      }
    }
#if ASYNC_COPIES
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
  }

  __device__ void load_rows(unsigned char* target) const {
    const int chunk = threadIdx.x & 7;
    // The next group's row is two segments on, which changes two bits of the swizzle.
    const int first = chunk_offset(tile_row_of_slot(threadIdx.x >> 3), chunk);
    const auto place = [&](int group) { return target + (first ^ group * (2 * SEGMENT_BYTES + 2 * 16)); };
    unsigned bits[TILE_GROUPS];
#pragma unroll
    for (int group = 0; group < TILE_GROUPS; ++group) {
      const unsigned char* source = rows + group * GROUP * ROW_BYTES;
      if (BITS == 1) bits[group] = group < groups_left ? __ldg((const unsigned*)source) >> 4 * (chunk & 1) : 0;
      else copy_chunk(place(group), source, group < groups_left);
    }
#pragma unroll
    for (int group = 0; BITS == 1 && group < TILE_GROUPS; ++group)
      *(uint4*)place(group) = {
          signs_at(bits[group], 0), signs_at(bits[group], 1), signs_at(bits[group], 2), signs_at(bits[group], 3)};
  }

  __device__ void load_queries(const ScanListsArgs& a, unsigned char* target) const {
    const unsigned char* source = a.query_codes + slab * SLAB_VALUES + 16 * (threadIdx.x & 7);
    target += chunk_offset(threadIdx.x >> 3, threadIdx.x & 7);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      copy_chunk(target + 32 * i * SEGMENT_BYTES, source + (long long)queries[i] * (SLABS * SLAB_VALUES), queries[i] >= 0);
  }

  // One warp brings the scales, and one the biases.
  __device__ void load_factors(const ScanListsArgs& a, RowFactors& target) const {
    const int group = lane_id() >> 3;
    const bool scales = threadIdx.x < 32;
    const float* source = (scales ? a.scales : a.biases) + (long long)first_group * GROUP + 4 * lane_id();
    copy_chunk((unsigned char*)((scales ? target.scales : target.biases)[group] + 4 * (lane_id() & 7)), source, group < groups_left);
  }
};

// The two queries whose sums a thread receives.
struct Probers {
  float* scores[2];
  float step[2], doubt[2], base[2];

  __device__ Probers(const ScanListsArgs& a, WorkItem item, int warp) {
#pragma unroll
    for (int q = 0; q < 2; ++q) {
      const int tile_row = 16 * warp + (lane_id() >> 2) + 8 * q;
      const int prober = a.probers[item.first_prober + min(tile_row, item.probers - 1)], query = prober >> a.place_bits;
      const Probe probe = ((const Probe*)a.probes)[query * a.effort + prober - (query << a.place_bits)];
      scores[q] = tile_row < item.probers ? a.scores + query * a.stride + probe.first + item.skipped : nullptr;
      step[q] = ((const QueryFacts*)a.facts)[query].step, doubt[q] = probe.doubt, base[q] = probe.base;
    }
  }

  __device__ void take(const int (&sums)[SUMS], const RowFactors& factors, int first_group, int groups) const {
    const int own = lane_id() & 3;
    float tops[2][GROUP / QUARTER];
#pragma unroll
    for (int first = 0; first < GROUP; first += 4) {
      const float4 s = *(const float4*)&factors.scales[own][first], b = *(const float4*)&factors.biases[own][first];
      const float scale[4] = {s.x, s.y, s.z, s.w}, bias[4] = {b.x, b.y, b.z, b.w};
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int q = i & 1, row = i >> 1;
        const float upper = upper_score(sums[sum_index(q, first + row)], step[q], doubt[q], scale[row], bias[row]);
        float& top = tops[q][first / QUARTER];
        top = (first + row) % QUARTER ? fmaxf(top, upper) : upper;
      }
    }
#pragma unroll
    for (int q = 0; q < 2; ++q)
      if (scores[q] && first_group + own < groups) scores[q][first_group + own] = GroupScore::of(tops[q], base[q]).value;
  }
};

// Waits until the next slab has arrived and the one before is done with, and asks for a later one.
__device__ inline void advance(const ScanListsArgs& a, Loader& loader, ListMemory& memory) {
#if ASYNC_COPIES
  asm volatile("cp.async.wait_group %0;" ::"n"(RING - 2) : "memory");
#endif
#if HOPPER
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  __syncthreads();
  loader.load_next(a, memory);
  if (RING == 1) __syncthreads();
}

__device__ inline void scan_item(const ScanListsArgs& a, WorkItem item, ListMemory& memory, int warp, int& next_item) {
  Loader loader(a, item);
#pragma unroll 1
  for (int ahead = 1; ahead < RING; ++ahead) loader.load_next(a, memory);
  if (threadIdx.x == THREADS - 1) {
    const int drawn = gridDim.x + atomicAdd(a.tally + 1, 1);
    next_item = drawn < a.tally[0] ? drawn : -1;
  }
  const Probers probers(a, item, warp);
  const bool has_queries = 16 * warp < item.probers;
  int stage = 0, factors = 0;
  for (int group = 0; group < item.groups; group += TILE_GROUPS) {
#if HOPPER
    int sums[SUMS];
#else
    int sums[SUMS] = {};
#endif
#pragma unroll 1
    for (int slab = 0; slab < SLABS; ++slab, stage = stage + 1 == RING ? 0 : stage + 1) {
      advance(a, loader, memory);
#if HOPPER
      if (64 * (warp >> 2) >= item.probers) continue;
      const unsigned char* queries = memory.stages[QUERIES_STAY ? slab : stage].queries + 64 * SEGMENT_BYTES * (warp >> 2);
      const unsigned long long left = matrix_at(__cvta_generic_to_shared(queries));
      const unsigned long long right = matrix_at(__cvta_generic_to_shared(memory.stages[stage].rows));
      pin(sums);
      begin_products();
#pragma unroll
      for (int step = 0; step < 4; ++step) multiply(sums, left + 2 * step, right + 2 * step, slab | step);
      commit_products();
      await_products<0>();
      pin(sums);
#else
      if (has_queries) multiply_slab(sums, memory.stages[stage], 16 * warp);
#endif
    }
    if (has_queries) probers.take(sums, memory.factors[factors], group, item.groups);
    factors = factors + 1 == RING ? 0 : factors + 1;
  }
}

extern "C" __global__ void SCAN_BOUNDS scan_lists(const ScanListsArgs a) {
  extern __shared__ __align__(1024) unsigned char list_memory[];
  ListMemory& memory = *(ListMemory*)list_memory;
  // Read from one lane, so that the compiler knows that it is the same for the whole warp.
  const int warp = __shfl_sync(ALL_LANES, threadIdx.x >> 5, 0);
  for (int item = blockIdx.x < a.tally[0] ? (int)blockIdx.x : -1, turn = 0; item >= 0; turn ^= 1) {
    scan_item(a, ((const WorkItem*)a.items)[item], memory, warp, memory.next_item[turn]);
    __syncthreads();
    item = memory.next_item[turn];
  }
}
