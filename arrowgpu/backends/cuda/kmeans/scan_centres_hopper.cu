// Labels each row of a quantized copy whose nearest centre the float16 products decide, and lists the others.
//
// The search's scan would start a block for every few tiles of work here, so these blocks persist.
// Three warpgroups take 64 rows each and run free of one another. One thread feeds a ring of the centres'
// slabs and a ring of the rows'; rows that fit theirs stay for all the centres, and are replaced slab by slab
// during the last tile. Bound by the tensor cores, or with few centres by one read of the codes.
#include "kmeans/scan_centres.cuh"
#include "scan/scan_hopper.cuh"

constexpr int ROW_GROUPS = 3, ROW_STAGES = 6, CENTRE_STAGES = 5;
constexpr int ROW_STAGE_BYTES = ROW_GROUPS * GROUP_BYTES;

// As in centres_scan.py.
struct Rings {
  unsigned base;

  __device__ unsigned rows(int stage) const { return base + stage * ROW_STAGE_BYTES; }
  __device__ unsigned centres(int stage) const { return rows(ROW_STAGES) + stage * SLAB_BYTES; }
  __device__ unsigned rows_full(int stage) const { return centres(CENTRE_STAGES) + 8 * stage; }
  __device__ unsigned centres_full(int stage) const { return rows_full(ROW_STAGES + stage); }
  __device__ unsigned rows_empty(int stage) const { return centres_full(CENTRE_STAGES + stage); }
  __device__ unsigned centres_empty(int stage) const { return rows_empty(ROW_STAGES + stage); }
};

// Groups past the last repeat it.
__device__ inline const unsigned char* row_slab(const ScanCentresArgs& a, int group, int slab) {
  group = min(group, a.queries / GROUP_QUERIES - 1);
  return a.query_codes + ((long long)(group >> 1) * a.slabs + slab) * SLAB_BYTES + (group & 1) * GROUP_BYTES;
}

__device__ inline void feed_rings(const ScanCentresArgs& a, Rings rings) {
  const bool rows_stay = a.slabs <= ROW_STAGES;
  const int stride = ROW_GROUPS * gridDim.x;
  RingPlace rows, centres;
  for (int first = ROW_GROUPS * blockIdx.x; first < a.queries / GROUP_QUERIES; first += stride) {
    for (int tile = 0; tile < a.centre_tiles; ++tile) {
      for (int slab = 0; slab < a.slabs; ++slab, centres.advance(CENTRE_STAGES)) {
        if (!tile || !rows_stay) {
          barrier_wait(rings.rows_empty(rows.stage), rows.parity ^ 1);
          barrier_expect(rings.rows_full(rows.stage), ROW_STAGE_BYTES);
          for (int group = 0; group < ROW_GROUPS; ++group)
            bulk_copy(rings.rows(rows.stage) + group * GROUP_BYTES, row_slab(a, first + group, slab), GROUP_BYTES,
                      rings.rows_full(rows.stage));
          rows.advance(ROW_STAGES);
        } else if (tile == max(1, a.centre_tiles - a.slabs + slab)) {
          // Or every block would ask the memory for its next rows at the same moment.
          for (int group = 0; group < ROW_GROUPS; ++group)
            asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(row_slab(a, first + stride + group, slab)),
                         "r"(GROUP_BYTES) : "memory");
        }
        barrier_wait(rings.centres_empty(centres.stage), centres.parity ^ 1);
        barrier_expect(rings.centres_full(centres.stage), SLAB_BYTES);
        bulk_copy(rings.centres(centres.stage), a.row_codes + ((long long)tile * a.slabs + slab) * SLAB_BYTES,
                  SLAB_BYTES, rings.centres_full(centres.stage));
      }
    }
  }
}

__device__ inline void label_rows(const ScanCentresArgs& a, Rings rings, int warp) {
  const bool rows_stay = a.slabs <= ROW_STAGES;
  RingPlace rows, centres;
  float sums[SUMS];
  for (int first = ROW_GROUPS * blockIdx.x; first < a.queries / GROUP_QUERIES; first += ROW_GROUPS * gridDim.x) {
    LabelEpilogue epilogue(a, GROUP_QUERIES * first + 16 * warp);
    LabelEpilogue::prefetch(a, GROUP_QUERIES * (first + ROW_GROUPS * gridDim.x) + 16 * warp);
    const RingPlace first_slab = rows;
    for (int tile = 0; tile < a.centre_tiles; ++tile) {
      const bool rows_arrive = !rows_stay || !tile, rows_leave = !rows_stay || tile + 1 == a.centre_tiles;
      if (rows_stay) rows = first_slab;
      unsigned rows_in_use = 0, centres_in_use = 0;
      const auto release = [&] {
        if (lane_id() == 0) barrier_arrive(centres_in_use);
        if (lane_id() == 0 && rows_leave) barrier_arrive(rows_in_use);
      };
      pin(sums);
#pragma unroll 1
      for (int slab = 0; slab < a.slabs; ++slab, rows.advance(ROW_STAGES), centres.advance(CENTRE_STAGES)) {
        const unsigned long long left = matrix_at(rings.rows(rows.stage) + warp / 4 * GROUP_BYTES);
        const unsigned long long right = matrix_at(rings.centres(centres.stage));
        if (rows_arrive) barrier_wait(rings.rows_full(rows.stage), rows.parity);
        barrier_wait(rings.centres_full(centres.stage), centres.parity);
        begin_products();
#pragma unroll
        for (int step = 0; step < 4; ++step) multiply(sums, left + 2 * step, right + 2 * step, slab | step);
        commit_products();
        await_products<1>();
        if (slab) release();
        rows_in_use = rings.rows_empty(rows.stage), centres_in_use = rings.centres_empty(centres.stage);
      }
      await_products<0>();
      pin(sums);
      release();
      epilogue.take(sums, CentreFacts(a, tile), tile);
    }
    epilogue.finish(a);
  }
}

extern "C" __global__ void __launch_bounds__(128 * (ROW_GROUPS + 1), 1) scan_centres(const ScanCentresArgs a) {
  extern __shared__ __align__(1024) unsigned char memory[];
  const Rings rings = {(unsigned)__cvta_generic_to_shared(memory)};
  // Read from one lane, so that the compiler knows that it is the same for the whole warp.
  const int warp = __shfl_sync(ALL_LANES, threadIdx.x >> 5, 0);
  if (threadIdx.x == 0) {
    for (int stage = 0; stage < ROW_STAGES + CENTRE_STAGES; ++stage) {
      barrier_init(rings.rows_full(stage), 1);
      barrier_init(rings.rows_empty(stage), 4 * ROW_GROUPS);
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
  __syncthreads();

  if (warp >= 4 * ROW_GROUPS) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 56;");
    if (threadIdx.x == 128 * ROW_GROUPS) feed_rings(a, rings);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 152;");
    label_rows(a, rings, warp);
  }
}
