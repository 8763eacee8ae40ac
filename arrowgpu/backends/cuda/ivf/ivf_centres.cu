// Every query's score for every list's centre, by the float16 scan. Bound by writing the scores.
#include "ivf/ivf_layout.cuh"
#include "scan/scan.cuh"

struct CentreScanArgs {
  const unsigned char* row_codes;
  const TileBounds* tile_bounds;
  const unsigned* live;
  const unsigned char* query_codes;
  const float* steps;
  const float* centre_biases;  // -inf for a list with no row to find
  const float* facts;          // QueryFacts
  float* scores;               // [query][tiles * TILE]
  int queries;
  int tiles;
  int slabs;
  int stages;
  int queries_resident;
};

struct CentreEpilogue {
  int first_query;
  float steps[2];

  __device__ CentreEpilogue(const CentreScanArgs& a, int warp_query, ChunkQueue*) : first_query(warp_query + (lane_id() >> 2)) {
#pragma unroll
    for (int q = 0; q < 2; ++q) steps[q] = ((const QueryFacts*)a.facts)[min(first_query + 8 * q, a.queries - 1)].half_step;
  }

  // Centres lie in the order of their tile rows, so four lanes fill a sector.
  __device__ void take(const CentreScanArgs& a, Sum (&sums)[SUMS], const TileFacts& facts) {
    const int first_centre = facts.tile * TILE + 2 * (lane_id() & 3);
    const long long stride = (long long)a.tiles * TILE;
    float* scores = a.scores + first_query * stride + first_centre;
#pragma unroll
    for (int slot = 0; slot < 32; slot += 2) {
      const float2 step = __ldg((const float2*)(a.steps + first_centre + tile_row_of_slot(slot)));
      const float2 bias = __ldg((const float2*)(a.centre_biases + first_centre + tile_row_of_slot(slot)));
#pragma unroll
      for (int q = 0; q < 2; ++q) {
        const float even = sums[sum_index(q, slot)] * steps[q], odd = sums[sum_index(q, slot + 1)] * steps[q];
        if (first_query + 8 * q < a.queries)
          *(float2*)(scores + 8 * q * stride + tile_row_of_slot(slot)) = {fmaf(even, step.x, bias.x), fmaf(odd, step.y, bias.y)};
      }
    }
  }

  __device__ void finish(const CentreScanArgs&) {}
};

extern "C" __global__ void SCAN_BOUNDS scan(const CentreScanArgs a) {
  scan_tiles<EPILOGUE>(a, share_of_grid(a, 0, a.tiles));
}
