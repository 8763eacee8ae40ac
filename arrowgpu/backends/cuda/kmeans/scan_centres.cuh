// The epilogue that labels rows. Here the column's quantized copy takes the place of a scan's queries, and the centres
// that of its rows: a thread holds 32 centres of a tile for each of two rows.
#pragma once
#include "kmeans/centre_layout.cuh"
#include "scan/scan_epilogues.cuh"

struct ScanCentresArgs {
  const unsigned char* query_codes;  // of the rows, as are the next three
  const TileBounds* tile_bounds;
  const unsigned* live;
  const int* positions;
  const unsigned char* row_codes;  // of the centres
  const unsigned* centre_facts;
  const int* tile_cells;
  const int* spans;  // null where the rows have one cell, as is the next
  const int* listed;
  int* labels;
  const int* tallies;
  unsigned* undecided;  // a word for 16 rows: bit 4 i + j is for row i + 8 j
  int* candidates;      // [row][CANDIDATES]
  float arithmetic;  // the share of the two lengths that the tensor cores may lose
  float shortness;   // one over the usual length of a row's own centre, or 0
  int queries;       // slots, a whole number of tiles
  int centre_tiles;
  int slabs;
};

// Up to this share of error, every score less the squared length of the tile's longest row is negative.
constexpr float LARGEST_ERROR = 0.125f;

struct CentreFacts {
  uint4 fours[8];

  __device__ CentreFacts(const ScanCentresArgs& a, int tile) {
    const uint4* mine = (const uint4*)(a.centre_facts + (long long)tile * TILE) + (lane_id() & 3);
#pragma unroll
    for (int four = 0; four < 8; ++four) fours[four] = __ldg(mine + 4 * four);
  }

  __device__ unsigned operator[](int slot) const {
    const uint4 four = fours[slot >> 2];
    return slot & 2 ? (slot & 1 ? four.w : four.z) : (slot & 1 ? four.y : four.x);
  }
};

// A thread's two best tiles for one row, by their best scores, whose low bits are their slots. `rest` is the best
// of any other tile, and `crowd` the highest score that was second within a tile.
struct Leaders {
  float first = -INF_F, second = -INF_F, rest = -INF_F, crowd = -INF_F;
  int first_tile = 0, second_tile = 0;

  __device__ void offer(float best, float runner_up, int tile) {
    crowd = fmaxf(crowd, runner_up);
    rest = fmaxf(rest, fminf(best, second));
    second_tile = best > first ? first_tile : best > second ? tile : second_tile;
    second = fmaxf(second, fminf(best, first));
    first_tile = best > first ? tile : first_tile;
    first = fmaxf(first, best);
  }
};

// Among negative floats, the highest has the lowest bits, and Hopper takes the lowest of three integers at once.
__device__ inline unsigned lowest_of(unsigned one, unsigned other, unsigned third) {
  unsigned lowest;
  asm("{ .reg .u32 two; min.u32 two, %1, %2; min.u32 %0, two, %3; }" : "=r"(lowest) : "r"(one), "r"(other), "r"(third));
  return lowest;
}

// The two lowest keys, each with its index times `STEP` in its low five bits.
template <int STEP, int COUNT>
__device__ inline uint2 two_lowest(const unsigned (&keys)[COUNT]) {
  const auto tagged = [&](int i) {
    // One instruction; the compiler would make it two.
    unsigned bits;
    asm("lop3.b32 %0, %1, 31, %2, 0xb8;" : "=r"(bits) : "r"(keys[i]), "r"(STEP * i));
    return bits;
  };
  uint2 lowest;
#pragma unroll
  for (int i = 0; i < COUNT; i += 2) {
    const unsigned one = tagged(i), other = tagged(i + 1), low = min(one, other), high = max(one, other);
    lowest = i ? uint2{min(lowest.x, low), lowest_of(lowest.y, high, max(lowest.x, low))} : uint2{low, high};
  }
  return lowest;
}

struct LabelEpilogue {
  int first_tile_row;  // among all the copy's
  float multiplier, length, error, row_error, square_weight;
  Leaders leaders[2];

  __device__ LabelEpilogue(const ScanCentresArgs& a, int warp_row, ChunkQueue* = nullptr)
      : first_tile_row(warp_row + (lane_id() >> 2)) {
    const TileBounds rows = a.tile_bounds[min(warp_row, a.queries - 1) / TILE];
    // Rows that equal their cell's centre have no length, and their residual must still be a small share of it.
    multiplier = rows.multiplier, length = fmaxf(rows.length, 0x1p-40f);
    const float shares = __fdividef(rows.residual, length) + __int_as_float(a.tallies[RESIDUAL_SHARE]) + a.arithmetic;
    // Any balance gives a true bound. It is tightest for a centre that is so many times shorter than the rows.
    const float balance = fmaxf(1, fminf(fminf(length * a.shortness, 16), __fdividef(0x1p-5f, shares)));
    error = 1.02f * shares * balance + 0x1p-14f;
    row_error = __fdividef(1.02f * shares, balance) + 0x1p-14f;
    square_weight = (error - 1) * multiplier;
  }

  __device__ void take(const ScanCentresArgs& a, float (&sums)[SUMS], const TileFacts& facts) {
    take(sums, CentreFacts(a, facts.tile), facts.tile);
  }

  __device__ void take(const float (&sums)[SUMS], const CentreFacts& centres, int tile) {
    // Set out a row's scores as 8 by 4. The second best is in another grid row than the best, or another column.
    unsigned grid_rows[2][8], columns[2][4];
    const float below_zero = -multiplier * fmaf(length, length, 0x1p-100f);
#pragma unroll
    for (int tile_row = 0; tile_row < 8; tile_row += 2) {
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        unsigned keys[8];
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          const unsigned facts = centres[4 * tile_row + i];
          const float bias = fmaf(square_weight, half_square_of(facts), below_zero);
          keys[i] = __float_as_uint(fmaf(sums[sum_index(row, 4 * tile_row + i)], scale_of(facts), bias));
        }
        grid_rows[row][tile_row] = min(lowest_of(keys[0], keys[1], keys[2]), keys[3]);
        grid_rows[row][tile_row + 1] = min(lowest_of(keys[4], keys[5], keys[6]), keys[7]);
#pragma unroll
        for (int i = 0; i < 4; ++i)
          columns[row][i] = tile_row ? lowest_of(columns[row][i], keys[i], keys[4 + i]) : min(keys[i], keys[4 + i]);
      }
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const uint2 tile_row = two_lowest<4>(grid_rows[row]), column = two_lowest<1>(columns[row]);
      leaders[row].offer(__uint_as_float(tile_row.x | column.x), __uint_as_float(min(tile_row.y, column.y)), tile);
    }
  }

  __device__ void finish(const ScanCentresArgs& a) {
    if (first_tile_row >= a.queries) return;
    const int slot = slot_at(first_tile_row);
    const int positions[2] = {a.positions[slot], a.positions[slot + 2]};
    const unsigned live = a.live[slot >> 5] >> (slot & 31);
    unsigned undecided = 0;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const bool left = decide(a, leaders[row], first_tile_row + 8 * row, live >> 2 * row & 1 ? positions[row] : -1);
      undecided |= (__ballot_sync(ALL_LANES, left) & 0x11111111) << row;
    }
    if (lane_id() == 0) a.undecided[first_tile_row / 16] = undecided;
  }

  // What the constructor and `finish` will read.
  __device__ static void prefetch(const ScanCentresArgs& a, int warp_row) {
    const int tile = min(warp_row, a.queries - 1) / TILE;
    const void* wanted = a.positions + tile * TILE + 4 * lane_id();
    if (lane_id() == 1) wanted = a.tile_bounds + tile;
    if (lane_id() == 3) wanted = a.live + 4 * tile;
    asm volatile("prefetch.global.L1 [%0];" ::"l"(wanted));
  }

  __device__ static int centre_slot(float score, int tile) {
    return tile * TILE + 32 * (lane_id() & 3) + (__float_as_int(score) & 31);
  }

  // For a whole warp; the four lanes of a quad share a row. True if the row is there and gets no label.
  __device__ bool decide(const ScanCentresArgs& a, const Leaders& mine, int tile_row, int position) const {
    const auto in_quad = [](bool vote) { return __popc(__ballot_sync(ALL_LANES, vote) >> (lane_id() & 28) & 15); };

    // The highest score that some centre is sure to reach, on the scale of the upper bounds.
    const int first = centre_slot(mine.first, mine.first_tile);
    const float margin = fmaf(row_error * length, length, error * 2.001f * half_square_of(a.centre_facts[facts_at(first)]));
    float least = mine.first - multiplier * (margin + (4 * RESIDUAL_FLOOR * length + 0x1p-100f));
    // Of scores that tie but for their low bits, the grid row of one may have come with the column of another.
    if ((__float_as_uint(mine.first) ^ __float_as_uint(mine.crowd)) < 32) least = -INF_F;
    least = fmaxf(least, __shfl_xor_sync(ALL_LANES, least, 1));
    least = fmaxf(least, __shfl_xor_sync(ALL_LANES, least, 2));

    const bool first_stands = mine.first >= least, second_stands = mine.second >= least;
    const bool crowded = mine.crowd >= least;
    const int standing = in_quad(first_stands) + in_quad(second_stands);
    const int groups = in_quad(crowded) + in_quad(crowded && second_stands);
    const bool open = in_quad(mine.rest >= least || !(error < LARGEST_ERROR)) || !standing || groups > 1;
    if (position < 0) return false;
    if (!open && standing == 1 && !groups) {
      if (first_stands) a.labels[position] = centre_at(a.listed, row_at_slot(first));
      return false;
    }
    ((int2*)a.candidates)[(long long)tile_row * (CANDIDATES / 2) + (lane_id() & 3)] = {
        open ? ANY_CENTRE : first_stands ? first + crowded * WHOLE_GROUP : NO_CANDIDATE,
        second_stands ? centre_slot(mine.second, mine.second_tile) : NO_CANDIDATE};
    return true;
  }
};
