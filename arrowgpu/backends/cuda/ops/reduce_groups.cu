// Reduces groups of rows to one row each, in a fixed order and with no atomics. Long groups are cut into
// pieces, whose totals a later launch reduces in turn; a group of one piece is finished. A warp takes a tile,
// 32 packs wide, of a piece's rows; where rows are narrower, its spare lanes take further rows. If pieces are
// BRIEF, a warp takes several tiles and more warps are resident. Bound by reading the rows.
#include "ops/reducers.cuh"

using Value = VALUE;
using Total = TOTAL;
using Result = RESULT;
using Index = INDEX;
constexpr int THREADS = 128, IN_FLIGHT = BRIEF ? 2 : 8;

struct GroupArgs {
  Rows<Value> rows;
  Rows<Result> initial;  // for each group, a row to start from; null for none
  const Index* order;  // the members' rows, group after group; null if they lie in that order
  const long long* offsets;  // of the groups in `order`; null if each has `length` members
  const long long* owners;  // each piece's group; null if each group has `pieces_each`
  const long long* first_pieces;
  const long long* first_totals;  // each group's place in `totals`; null if each piece has its own
  const long long* schedule;  // the order in which to take the pieces; null for their own
  const long long* sizes;  // the groups' members in the first launch; null if each had `size`
  const double* centres;  // for each group; if given, the terms are squared deviations from them
  const double* weights;  // for each member; only where WEIGHTED
  Total* totals;  // for each piece of a group that has several; null to pass over such groups
  Result* results;
  long long width;
  long long groups;
  long long pieces;  // at most; any beyond the last belong to no group
  long long pieces_each;
  long long length;
  long long size;
  int piece_rows;
  int warps_each;  // that share the tiles of a piece
  int across_bits;  // log2 of the lanes across a row
  int divide;
};

// One lane's pack of every `down`-th member.
struct Lane {
  Rows<Value> rows;
  const Index* order;
  int down;
  REDUCER<Total>* totals;
  const Total* centre;
  const double* weights;

  // Adds COUNT members from `at` on, and returns the next. With no test among them, their loads overlap.
  template <int COUNT>
  __device__ long long add(long long at) const {
    const Value* members[COUNT];
    Pack<Value, PACK> loaded[COUNT];
    double weight[COUNT];
    if (order) {
#pragma unroll
      for (int i = 0; i < COUNT; ++i) members[i] = rows[(order + at)[i * down]];
    } else {
#pragma unroll
      for (int i = 0; i < COUNT; ++i) members[i] = Rows<Value>{rows[at], rows.stride * down}[i];
    }
#pragma unroll
    for (int i = 0; i < COUNT; ++i) loaded[i] = load_pack<Pack<Value, PACK>>(members[i]);
#pragma unroll
    for (int i = 0; i < COUNT; ++i) weight[i] = WEIGHTED ? (weights + at)[i * down] : 1;
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
#pragma unroll
      for (int v = 0; v < PACK; ++v) {
        const Total term = convert<Total>(loaded[i].values[v]);
        if constexpr (WEIGHTED) totals[v].value = fma((double)term, weight[i], (double)totals[v].value);
        else totals[v].add(CENTRED ? ufunc::square(ufunc::subtract(term, centre[v])) : term);
      }
    }
    return at + COUNT * down;
  }
};

// For a whole warp: the pack at each lane's `column`, down the `members` of a piece from `start` on.
// It goes to `totals`, or if that is null to the group's result.
__device__ inline void reduce_tile(
    const GroupArgs& a, long long group, Total* totals, long long start, int members, long long column) {
  const int down = 32 >> a.across_bits, first_member = lane_id() >> a.across_bits;
  const bool inside = column < a.width;

  REDUCER<Total> mine[PACK];
  Total centre[PACK];
#pragma unroll
  for (int v = 0; v < PACK; ++v) {
    mine[v] = REDUCER<Total>::empty();
    if (CENTRED && inside) centre[v] = a.centres[group * a.width + column + v];
  }
  Pack<Result, PACK> results;
  const bool writes = inside && first_member == 0;
  if (writes && !totals && a.initial.first) results = load_pack<Pack<Result, PACK>>(a.initial[group] + column);
  if (inside) {
    const Lane lane = {{a.rows.first + column, a.rows.stride}, a.order, down, mine, centre, a.weights};
    long long at = start + first_member;
    int left = (members - first_member + down - 1) >> (5 - a.across_bits);
    for (; left >= IN_FLIGHT; left -= IN_FLIGHT) at = lane.add<IN_FLIGHT>(at);
    if (!BRIEF && left & 4) at = lane.add<4>(at);
    if (!BRIEF && left & 2) at = lane.add<2>(at);
    if (left & 1) lane.add<1>(at);
  }
#pragma unroll
  for (int v = 0; v < PACK; ++v) merge_lanes(mine[v], 1 << a.across_bits, 32);
  if (!writes) return;

  if (totals) {
#pragma unroll
    for (int v = 0; v < PACK; ++v) totals[column + v] = mine[v].result();
    return;
  }
  if (members || !a.initial.first) {
    const long long size = a.sizes ? a.sizes[group] : a.size;
#pragma unroll
    for (int v = 0; v < PACK; ++v) {
      if (a.initial.first) mine[v].add(convert<Total>(results.values[v]));
      results.values[v] = convert<Result>(a.divide && size ? Total(mine[v].result() / (Total)size) : mine[v].result());
    }
  }
  store_pack(a.results + group * a.width + column, results);
}

// Asking for few resident blocks frees the registers that keep a whole batch of loads in flight.
extern "C" __global__ void __launch_bounds__(THREADS, BRIEF ? 8 : 4) reduce_groups(const GroupArgs a) {
  const long long turn = global_warp() / a.warps_each;
  if (turn >= a.pieces) return;
  const long long piece = a.schedule ? a.schedule[turn] : turn;
  const long long group = a.owners ? a.owners[piece] : a.pieces_each == 1 ? piece : piece / a.pieces_each;
  if (group >= a.groups) return;
  const long long group_start = a.offsets ? a.offsets[group] : group * a.length;
  const long long group_end = a.offsets ? a.offsets[group + 1] : group_start + a.length;
  const long long first_piece = a.owners ? a.first_pieces[group] : group * a.pieces_each;
  const long long start = group_start + (piece - first_piece) * a.piece_rows;
  const int members = min(group_end - start, (long long)a.piece_rows);
  Total* totals = nullptr;
  if (group_end - group_start > a.piece_rows) {
    if (!a.totals) return;
    totals = a.totals + (a.first_totals ? a.first_totals[group] + piece - first_piece : piece) * a.width;
  }
  const int in_tile = (lane_id() & ((1 << a.across_bits) - 1)) * PACK;
  for (long long tile = global_warp() - turn * a.warps_each; tile * 32 * PACK < a.width; tile += a.warps_each) {
    reduce_tile(a, group, totals, start, members, tile * 32 * PACK + in_tile);
    if (!BRIEF) break;
  }
}
