// The scan of MaxSim: every query token against a run of bundles, summing each token's largest product with each row.
#include "maxsim/token_layout.cuh"
#include "scan/scan.cuh"

struct TokenScanArgs : ScanArgs {
  const int* first_bundles;  // of each blockIdx.y, and the end of the last
  const int* bundle_starts;  // in steps, followed by the end of the last and by two that are never reached
  const int* warp_queries;   // -1 past the last
  const float* weights;
  float* scores;  // [query][place], from zero
  long long places;
};

struct MaxSimEpilogue {
  Sum top[2];
  float weight[2];
  float* scores;
  // The block's first and last tiles may hold steps of bundles that are not its own.
  int first, last, bundle, end, next_end;

  __device__ MaxSimEpilogue(const TokenScanArgs& a, int warp_query, ChunkQueue*) {
    const int query = a.warp_queries[warp_query / WARP_TOKENS];
    first = a.first_bundles[blockIdx.y], last = query < 0 ? first : a.first_bundles[blockIdx.y + 1];
    scores = a.scores + max(query, 0) * a.places + (lane_id() & 3);
    bundle = first - 1, end = a.bundle_starts[first], next_end = a.bundle_starts[first + 1];
#pragma unroll
    for (int q = 0; q < 2; ++q) top[q] = NO_SUM, weight[q] = a.weights[warp_query + (lane_id() >> 2) + 8 * q];
  }

  __device__ void add_to_scores() {
    if (bundle < first || bundle >= last) return;
    float sum = fmaf((float)top[0], weight[0], (float)top[1] * weight[1]);
#pragma unroll
    for (int step = 4; step < 32; step <<= 1) sum += __shfl_xor_sync(ALL_LANES, sum, step);
    if (lane_id() < BUNDLE_ROWS) atomicAdd(scores + (long long)BUNDLE_ROWS * bundle, sum);
  }

  __device__ void take(const TokenScanArgs& a, Sum (&sums)[SUMS], const TileFacts& facts) {
#pragma unroll
    for (int step = 0; step < TILE_STEPS; ++step) {
      if (TILE_STEPS * facts.tile + step == end) {
        add_to_scores();
        top[0] = top[1] = NO_SUM;
        // Loaded a bundle ahead, so that no tile waits for it.
        ++bundle, end = next_end, next_end = __ldg(a.bundle_starts + bundle + 2);
      }
#pragma unroll
      for (int i = 0; i < 2 * STEP_TOKENS; ++i) top[i & 1] = max(top[i & 1], sums[sum_index(i & 1, STEP_TOKENS * step + (i >> 1))]);
    }
  }

  __device__ void finish(const TokenScanArgs&) { add_to_scores(); }
};

extern "C" __global__ void SCAN_BOUNDS scan(const TokenScanArgs a) {
  const int start = a.bundle_starts[a.first_bundles[blockIdx.y]], end = a.bundle_starts[a.first_bundles[blockIdx.y + 1]];
  if (start == end) return;
  scan_tiles<EPILOGUE>(a, {(int)blockIdx.x * BLOCK_QUERIES, a.queries, start / TILE_STEPS, (end + TILE_STEPS - 1) / TILE_STEPS, 1});
}
