// Marks the rows that visit each of some cells (backends/pairs.py). The centres are the scan's queries.
#include "scan/scan.cuh"

struct ScanCellsArgs {
  const unsigned char* row_codes;
  const TileBounds* tile_bounds;
  const unsigned* live;
  const unsigned char* query_codes;
  const int* own_scores;
  const int* tile_parts;
  const int* levels;  // [query][parts]
  unsigned* visits;   // [query][tiles * 4]: a bit a slot
  int parts;
  int queries;
  int tiles;
  int slabs;
  int stages;
  int queries_resident;
};

struct VisitEpilogue {
  int first_query;

  __device__ VisitEpilogue(const ScanCellsArgs&, int warp_query, ChunkQueue*) : first_query(warp_query + (lane_id() >> 2)) {}

  __device__ void take(const ScanCellsArgs& a, int (&sums)[SUMS], const TileFacts& facts) {
    const int4* scores = (const int4*)(a.own_scores + (long long)facts.tile * TILE) + 8 * (lane_id() & 3);
    int levels[2];
#pragma unroll
    for (int q = 0; q < 2; ++q) levels[q] = a.levels[min(first_query + 8 * q, a.queries - 1) * a.parts + a.tile_parts[facts.tile]];
    unsigned words[2] = {};
#pragma unroll
    for (int four = 0; four < 8; ++four) {
      const int4 loaded = __ldg(scores + four);
      const int own[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int slot = 4 * four + (i >> 1), q = i & 1;
        if (2 * sums[sum_index(q, slot)] - own[i >> 1] >= levels[q]) words[q] |= 1u << slot;
      }
    }
#pragma unroll
    for (int q = 0; q < 2; ++q) {
      const long long query = first_query + 8 * q;
      if (query < a.queries) a.visits[(query * a.tiles + facts.tile) * 4 + (lane_id() & 3)] = words[q] & facts.live;
    }
  }

  __device__ void finish(const ScanCellsArgs&) {}
};

// A block's tiles are consecutive, so that its words fill whole lines of memory.
extern "C" __global__ void SCAN_BOUNDS scan(const ScanCellsArgs a) {
  const int each = (a.tiles + gridDim.y - 1) / gridDim.y, first = min(a.tiles, (int)blockIdx.y * each);
  scan_tiles<EPILOGUE>(a, {(int)blockIdx.x * BLOCK_QUERIES, a.queries, first, min(a.tiles, first + each), 1});
}
