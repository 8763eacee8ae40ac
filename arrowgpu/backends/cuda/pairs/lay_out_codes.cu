// Moves codes into the layout that the scan reads, and lists the rows that visit each cell. All are bound by memory.
#include "scan/quantized_layout.cuh"

__device__ inline int dot_of(uint4 left, uint4 right) {
  const unsigned l[4] = {left.x, left.y, left.z, left.w}, r[4] = {right.x, right.y, right.z, right.w};
  int sum = 0;
#pragma unroll
  for (int i = 0; i < 16; ++i) sum += (signed char)(l[i / 4] >> 8 * (i % 4)) * (signed char)(r[i / 4] >> 8 * (i % 4));
  return sum;
}

struct LayOutRowsArgs {
  const signed char* codes;
  const signed char* centres;
  const int* order;
  const int* sources;  // [tile][2]: its start and end in `order`
  const int* tile_parts;
  unsigned char* row_codes;
  TileBounds* tile_bounds;
  float* biases;
  int* own_scores;  // 2 x.c - c.c, for the row's own centre
  int* positions;
  unsigned* live;
  int cells;
  int slabs;
};

// Codes are the vectors themselves here, so a tile has a multiplier of 1 and no residual. One block a tile.
extern "C" __global__ void __launch_bounds__(TILE) lay_out_rows(const LayOutRowsArgs a) {
  __shared__ float largest[TILE / 32];
  const long long tile = blockIdx.x, slot = tile * TILE + threadIdx.x, source = (long long)a.sources[2 * tile] + threadIdx.x;
  const bool filled = source < a.sources[2 * tile + 1];
  const int position = filled ? a.order[source] : 0;
  const uint4* row = (const uint4*)a.codes + 8LL * a.slabs * position;
  const uint4* centre = (const uint4*)a.centres + 8LL * a.slabs * (a.tile_parts[tile] % a.cells);
  int squared = 0, own = 0;
  for (int chunk = 0; chunk < 8 * a.slabs; ++chunk) {
    const uint4 x = row[chunk], c = centre[chunk];
    squared += dot_of(x, x), own += 2 * dot_of(x, c) - dot_of(c, c);
    *(uint4*)(a.row_codes + (tile * a.slabs + chunk / 8) * SLAB_BYTES + chunk_offset(tile_row_of_slot(threadIdx.x), chunk % 8)) = x;
  }
  a.positions[slot] = position, a.biases[slot] = -0.5f * squared, a.own_scores[slot] = own;
  const unsigned live = __ballot_sync(ALL_LANES, filled);
  const float bias = warp_max(filled ? -0.5f * squared : -0x1p30f);
  if (lane_id() == 0) a.live[slot / 32] = live, largest[threadIdx.x / 32] = bias;
  __syncthreads();
  if (threadIdx.x == 0) a.tile_bounds[tile] = {1, fmaxf(fmaxf(largest[0], largest[1]), fmaxf(largest[2], largest[3])), 0, 0};
}

struct LayOutVisitorsArgs {
  const unsigned char* row_codes;
  const float* biases;
  const unsigned* live;
  const int* visitors;  // slots, and -1 as padding
  unsigned char* query_codes;
  QueryBounds* query_bounds;
  float half_squared_reach;
  int slabs;
};

// Eight threads a visitor, in whole tiles of them.
extern "C" __global__ void lay_out_visitors(const LayOutVisitorsArgs a) {
  const long long visit = global_thread() / 8;
  const int chunk = threadIdx.x % 8, slot = a.visitors[visit];
  const bool filled = slot >= 0 && a.live[slot / 32] >> (slot % 32) & 1;
  if (chunk == 0) a.query_bounds[visit] = {1, 0, 0, filled ? __fsub_rd(-a.biases[slot], a.half_squared_reach) : INF_F};
  for (int slab = 0; slab < a.slabs; ++slab) {
    const unsigned char* source = a.row_codes + ((long long)(slot / TILE) * a.slabs + slab) * SLAB_BYTES;
    *(uint4*)(a.query_codes + (visit / TILE * a.slabs + slab) * SLAB_BYTES + chunk_offset(visit % TILE, chunk)) =
        filled ? *(const uint4*)(source + chunk_offset(tile_row_of_slot(slot % TILE), chunk)) : uint4{};
  }
}

struct VisitorsArgs {
  const unsigned* visits;  // [cell][tiles * 4]: a bit a slot
  const int* groups;       // [block][4]: a cell, the start and end of some tiles, and where their list starts
  int* out;
  int tiles;
};

// One block a group.
extern "C" __global__ void count_visitors(const VisitorsArgs a) {
  const int4 group = ((const int4*)a.groups)[blockIdx.x];
  const unsigned* words = a.visits + 4LL * a.tiles * group.x;
  int count = 0;
  for (int word = 4 * group.y + threadIdx.x; word < 4 * group.z; word += blockDim.x) count += __popc(words[word]);
  count = warp_sum(count);
  if (lane_id() == 0 && count) atomicAdd(a.out + blockIdx.x, count);
}

// One block a group. Its list is in no fixed order.
extern "C" __global__ void list_visitors(const VisitorsArgs a) {
  __shared__ int listed;
  const int4 group = ((const int4*)a.groups)[blockIdx.x];
  const unsigned* words = a.visits + 4LL * a.tiles * group.x;
  if (threadIdx.x == 0) listed = group.w;
  __syncthreads();
  for (int word = 4 * group.y + threadIdx.x; word < 4 * group.z; word += blockDim.x) {
    unsigned bits = words[word];
    for (int place = bits ? atomicAdd(&listed, __popc(bits)) : 0; bits; bits &= bits - 1) a.out[place++] = 32 * word + __ffs(bits) - 1;
  }
}
