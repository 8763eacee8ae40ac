// What a scan does with its products. Every scan kernel gives a warp 16 queries by 128 rows, in the tensor
// cores' layout: a thread holds 32 consecutive slots for each of two queries, 8 apart.
//
// An epilogue is built with the warp's first query, is given each tile in turn, and is then finished.
#pragma once
#include "scan/quantized_layout.cuh"

#if HALF
using Sum = float;
#define NO_SUM (-INF_F)
__device__ inline float float_above(Sum sum) { return sum; }
__device__ inline Sum sum_reaching(float level) { return fmaxf(level, -3.4e38f); }
#else
using Sum = int;
#define NO_SUM (-0x7fffffff - 1)
__device__ inline float float_above(Sum sum) { return __int2float_ru(sum); }
__device__ inline Sum sum_reaching(float level) { return max(__float2int_ru(level), -0x7fffffff); }
#endif

struct ScanArgs {
  const unsigned char* row_codes;
  const TileBounds* tile_bounds;
  const float* biases;
  const unsigned* live;
  const unsigned char* query_codes;
  const QueryBounds* query_bounds;
  Seed* seeds;            // [query][gridDim.y][4]
  Candidate* candidates;  // [query][capacity]
  int* candidate_counts;  // past `capacity` where some were lost
  float caution;          // the share of the error bound taken off a seed's estimate
  int capacity;
  int queries;
  int tiles;  // a block takes every gridDim.y-th of them
  int slabs;
  int stages;
  int queries_resident;
};

// One block's queries, which start at a whole tile of them, and its tiles of rows.
struct ScanWork { int first_query, end_query, first_tile, end_tile, step; };

// The query whose list takes the candidates of a scanned one.
__device__ inline int owner_of(const ScanArgs&, int query) { return query; }

constexpr int SUMS = 64;
__device__ constexpr int sum_index(int query, int slot) { return 4 * (slot >> 1) + 2 * query + (slot & 1); }

// Loaded before a tile's products are awaited, so that the wait hides the loads.
struct TileFacts {
  int tile;
  TileBounds bounds;
  unsigned live;

  template <class Args>
  __device__ TileFacts(const Args& a, int tile)
      : tile(tile), bounds(a.tile_bounds[tile]), live(a.live[tile * 4 + (lane_id() & 3)]) {}
};

// Right to one unit in the last place, which the bound allows for; an exact quotient is a subroutine call.
__device__ inline float scale_of(TileBounds tile) {
  float scale;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(scale) : "f"(tile.multiplier));
  return scale;
}

// Scratch in shared memory for one warp.
constexpr int CHUNK = 8;
struct __align__(8) SumPair { Sum even, odd; };
struct ChunkQueue {
  SumPair sums[CHUNK / 2][32];
  unsigned tags[32];  // the chunk's number in the copy, then the query's in the warp (4 bits)
};

// Rows may be hidden from a query. `hide` blanks a whole tile's sums, and `visible` gives a bit for each row of a chunk.
struct NothingHidden {
  static constexpr bool HIDES = false;
  __device__ void hide(const ScanArgs&, Sum (&)[SUMS], int) const {}
  __device__ unsigned visible(const ScanArgs&, int, int) const { return ALL_LANES; }
};

// Keeps the best score that each thread sees: the first, short scan, from which thresholds are guessed.
struct SeedEpilogue {
  int first_query;
  QueryBounds mine[2];
  Seed best[2];

  __device__ SeedEpilogue(const ScanArgs& a, int warp_query, ChunkQueue*) : first_query(warp_query + (lane_id() >> 2)) {
#pragma unroll
    for (int q = 0; q < 2; ++q) mine[q] = a.query_bounds[first_query + 8 * q], best[q] = {-INF_F, -INF_F};
  }

  template <class Args, class Hidden = NothingHidden>
  __device__ void take(const Args& a, Sum (&sums)[SUMS], const TileFacts& facts, Hidden hidden = {}) {
    hidden.hide(a, sums, facts.tile);
    const float4* biases = (const float4*)(a.biases + (long long)facts.tile * TILE) + 8 * (lane_id() & 3);
    const float scale = scale_of(facts.bounds);
    float top[2] = {-INF_F, -INF_F};
#pragma unroll
    for (int four = 0; four < 8; ++four) {
      const float4 loaded = __ldg(biases + four);
      const float bias[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int slot = 4 * four + (i >> 1), q = i & 1;
        const float score = fmaf((float)sums[sum_index(q, slot)], scale, mine[q].bias_weight * bias[i >> 1]);
        if (facts.live >> slot & 1) top[q] = fmaxf(top[q], score);
      }
    }
#pragma unroll
    for (int q = 0; q < 2; ++q) {
      const float error = error_bound(mine[q], facts.bounds);
      best[q] = {fmaxf(best[q].estimate, top[q] - a.caution * error), fmaxf(best[q].upper, top[q] + error)};
    }
  }

  template <class Hidden = NothingHidden>
  __device__ void finish(const ScanArgs& a, Hidden = {}) {
#pragma unroll
    for (int q = 0; q < 2; ++q) {
      const long long query = first_query + 8 * q;
      if (query < a.queries) a.seeds[(query * gridDim.y + blockIdx.y) * 4 + (lane_id() & 3)] = best[q];
    }
  }
};

// Adds a chunk's passing rows to the query's list. True if they did not fit.
template <class Args>
__device__ inline bool append_candidates(const Args& a, int query, int first_slot, unsigned passing, const float* upper) {
  const int owner = owner_of(a, query);
  int place = passing ? atomicAdd(a.candidate_counts + owner, __popc(passing)) : 0;
  const bool overflowed = place + __popc(passing) > a.capacity;
  Candidate* list = a.candidates + (long long)owner * a.capacity;
#pragma unroll
  for (int i = 0; i < CHUNK; ++i)
    if (passing >> i & 1 && !overflowed) list[place++] = {upper[i], first_slot + i};
  return overflowed;
}

// Lists every row whose upper bound reaches its query's threshold. The test is turned round into one on
// the raw sums, so the usual cost is a maximum over each chunk of 8. A chunk that passes waits in the
// warp's queue, and 32 are looked at together: a warp that stopped for each would hold up the tensor cores.
struct CollectEpilogue {
  static constexpr int MOST_LANES_UNHIDDEN = 6;
  int warp_query, queued;
  QueryBounds mine[2];
  ChunkQueue* queue;

  __device__ CollectEpilogue(const ScanArgs& a, int warp_query, ChunkQueue* queue)
      : warp_query(warp_query), queued(0), queue(queue) {
#pragma unroll
    for (int q = 0; q < 2; ++q) mine[q] = a.query_bounds[warp_query + (lane_id() >> 2) + 8 * q];
  }

  template <class Args, class Hidden = NothingHidden>
  __device__ void take(const Args& a, Sum (&sums)[SUMS], const TileFacts& facts, Hidden hidden = {}) {
    if (__any_sync(ALL_LANES, facts.live != ALL_LANES)) {
#pragma unroll
      for (int slot = 0; slot < 32; ++slot)
        if (!(facts.live >> slot & 1)) sums[sum_index(0, slot)] = sums[sum_index(1, slot)] = NO_SUM;
    }
    unsigned passing = passing_chunks(sums, facts);
    // Hidden rows are left for `drain` to drop, unless so many pass that blanking the tile is sooner.
    if (Hidden::HIDES && __popc(__ballot_sync(ALL_LANES, passing)) > MOST_LANES_UNHIDDEN) {
      hidden.hide(a, sums, facts.tile);
      passing = passing_chunks(sums, facts);
    }
    while (const unsigned lanes = __ballot_sync(ALL_LANES, passing)) {
      if (queued + __popc(lanes) > 32) drain(a, hidden);
      if (passing) enqueue(sums, facts.tile, __ffs(passing) - 1, queued + __popc(lanes & ((1u << lane_id()) - 1)));
      passing &= passing - 1;
      queued += __popc(lanes);
    }
  }

  template <class Args, class Hidden = NothingHidden>
  __device__ void finish(const Args& a, Hidden hidden = {}) { drain(a, hidden); }

  __device__ unsigned passing_chunks(const Sum (&sums)[SUMS], const TileFacts& facts) const {
    unsigned passing = 0;
#pragma unroll
    for (int q = 0; q < 2; ++q) {
      const float rest = __fmaf_ru(mine[q].bias_weight, facts.bounds.bias, error_bound(mine[q], facts.bounds));
      const Sum needed = sum_reaching(__fmul_rd(__fsub_rd(mine[q].threshold, rest), facts.bounds.multiplier));
#pragma unroll
      for (int chunk = 0; chunk < 4; ++chunk) {
        Sum top = sums[sum_index(q, CHUNK * chunk)];
#pragma unroll
        for (int i = 1; i < CHUNK; ++i) top = max(top, sums[sum_index(q, CHUNK * chunk + i)]);
        if (top >= needed) passing |= 1 << (4 * q + chunk);
      }
    }
    return passing;
  }

  __device__ void enqueue(const Sum (&sums)[SUMS], int tile, int which, int place) {
    // Registers cannot be indexed at run time.
#pragma unroll
    for (int known = 0; known < 8; ++known) {
      if (which != known) continue;
#pragma unroll
      for (int pair = 0; pair < CHUNK / 2; ++pair) {
        const int at = sum_index(known >> 2, CHUNK * (known & 3) + 2 * pair);
        store_pair(&queue->sums[pair][place], sums[at], sums[at + 1]);
      }
    }
    const unsigned chunk = tile * (TILE / CHUNK) + 4 * (lane_id() & 3) + (which & 3);
    queue->tags[place] = chunk << 4 | (which >> 2) << 3 | lane_id() >> 2;
  }

  // Written out so that the compiler does not merge the eight cases by moving the sums to local memory.
  __device__ static void store_pair(SumPair* target, Sum even, Sum odd) {
    const unsigned address = __cvta_generic_to_shared(target);
#if HALF
    asm volatile("st.shared.v2.f32 [%0], {%1, %2};" ::"r"(address), "f"(even), "f"(odd) : "memory");
#else
    asm volatile("st.shared.v2.s32 [%0], {%1, %2};" ::"r"(address), "r"(even), "r"(odd) : "memory");
#endif
  }

  // One lane a queued chunk: tests its rows with their own biases, and appends those that pass.
  template <class Args, class Hidden>
  __device__ void drain(const Args& a, Hidden hidden) {
    __syncwarp();
    bool overflowed = false;
    if (lane_id() < queued) {
      const unsigned tag = queue->tags[lane_id()];
      const int query = warp_query + (tag & 15), first_slot = (tag >> 4) * CHUNK;
      const QueryBounds bounds = a.query_bounds[query];
      const TileBounds tile = a.tile_bounds[first_slot / TILE];
      const float4* biases = (const float4*)(a.biases + first_slot);
      const float4 low = __ldg(biases), high = __ldg(biases + 1);
      float upper[CHUNK] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
      const unsigned visible = hidden.visible(a, query, first_slot);
      const float error = error_bound(bounds, tile), scale = scale_of(tile);
      unsigned passing = 0;
#pragma unroll
      for (int i = 0; i < CHUNK; ++i) {
        const SumPair pair = queue->sums[i / 2][lane_id()];
        const Sum sum = i & 1 ? pair.odd : pair.even;
        upper[i] = __fmaf_ru(float_above(sum), scale, __fmaf_ru(bounds.bias_weight, upper[i], error));
        if (sum != NO_SUM && upper[i] >= bounds.threshold) passing |= 1 << i;
      }
      overflowed = append_candidates(a, query, first_slot, passing & visible, (const float*)upper);
    }
    queued = 0;
    // A query whose list is full will be run again another way: stop paying for it here.
    if (__any_sync(ALL_LANES, overflowed)) {
#pragma unroll
      for (int q = 0; q < 2; ++q)
        if (__ldcg(a.candidate_counts + owner_of(a, warp_query + (lane_id() >> 2) + 8 * q)) > a.capacity)
          mine[q].threshold = INF_F;
    }
    __syncwarp();
  }
};
