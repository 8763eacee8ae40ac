// Multiplies split vectors. A block takes 128 by 128 of them over one share, as the portable scan does, once for each of
// the 28 pairs of digits that matter. The tensor cores bound it. Integers add exactly, so the bits always repeat.
#include "runtime/numbers.cuh"
#include "scan/scan_portable.cuh"
#include "scan/split_layout.cuh"

struct SplitProductArgs {
  const unsigned char* left_digits;
  const SplitFacts* left_facts;
  const unsigned char* right_digits;
  const SplitFacts* right_facts;
  double* products;  // [share][left][stride], from column `first_column`
  long long share_stride;
  long long stride;
  long long first_column;
  int left_count;
  int right_count;
  int slabs;       // up to 128, so that sums fit 32 bits
  int upper_only;  // whether to leave out the tiles below the diagonal
};

// The sums of the pairs of digits whose places add up to one number are 256 times those of the next.
// So the lowest go first, and each time the sums move 8 bits down into these.
struct Fractions {
  unsigned high[SUMS] = {}, low_bytes[SUMS / 4] = {};

  __device__ void take_bytes(int (&sums)[SUMS]) {
#pragma unroll
    for (int i = 0; i < SUMS; ++i) {
      low_bytes[i / 4] = __byte_perm(low_bytes[i / 4], high[i], (0x3210 & ~(15 << 4 * (i % 4))) | 4 << 4 * (i % 4));
      high[i] = __funnelshift_r(high[i], sums[i], 8), sums[i] >>= 8;
    }
  }

  __device__ double with_whole(int whole, int i) const {
    // The byte as the last bits of 2^-17, which spares a conversion.
    const double lowest = widen_by_bits(__uint_as_float(0x37000000 | (low_bytes[i / 4] >> 8 * (i % 4) & 0xff)) - 0x1p-17f);
    return fma((double)(long long)((unsigned long long)whole << 32 | high[i]), 0x1p-32, lowest);
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1) split_product(const SplitProductArgs a) {
  extern __shared__ __align__(128) unsigned char memory[];
  const int left_tiles = (a.left_count + TILE - 1) / TILE, right_tiles = (a.right_count + TILE - 1) / TILE;
  const int left_tile = blockIdx.x / right_tiles, right_tile = blockIdx.x % right_tiles, warp = threadIdx.x >> 5;
  if (a.upper_only && left_tile > right_tile) return;
  const long long left_at = (long long)blockIdx.y * left_tiles + left_tile, right_at = (long long)blockIdx.y * right_tiles + right_tile;
  const long long tile_bytes = (long long)DIGITS * a.slabs * SLAB_BYTES;
  const unsigned char *left = a.left_digits + left_at * tile_bytes, *right = a.right_digits + right_at * tile_bytes;
  const int first_row = left_tile * TILE + 16 * warp;

  SlabFeed feed{(Stage*)memory};
  int places = DIGITS - 1, digit = 0, slab = 0;
  const auto request = [&] {
    feed.request(left + (digit * a.slabs + slab) * SLAB_BYTES, right + ((places - digit) * a.slabs + slab) * SLAB_BYTES);
  };
  int sums[SUMS] = {};
  Fractions fractions;
  request();
  while (places >= 0) {
    const Stage& stage = feed.arrived();
    const int before = places;
    if (++slab == a.slabs) slab = 0, ++digit;
    if (digit > places) digit = 0, --places;
    if (places >= 0) request();
    if (first_row < a.left_count) multiply_slab(sums, stage, 16 * warp);
    if (places != before && places >= 0) fractions.take_bytes(sums);
  }

#pragma unroll
  for (int q = 0; q < 2; ++q) {
    const int row = first_row + (lane_id() >> 2) + 8 * q;
    if (row >= a.left_count) continue;
    const double left_scale = a.left_facts[left_at * TILE + row % TILE].scale;
    double* products = a.products + blockIdx.y * a.share_stride + row * a.stride + a.first_column + right_tile * TILE;
#pragma unroll
    for (int slot = 0; slot < 32; ++slot) {
      const int column = tile_row_of_slot(slot) + 2 * (lane_id() & 3), at = sum_index(q, slot);
      if (right_tile * TILE + column < a.right_count)
        products[column] = fractions.with_whole(sums[at], at) * (left_scale * a.right_facts[right_at * TILE + column].scale);
    }
  }
}
