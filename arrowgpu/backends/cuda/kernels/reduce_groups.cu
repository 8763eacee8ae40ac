// Reduces groups of rows to one row each, in a fixed order and with no atomics. Long groups are cut into
// pieces, whose totals a later launch reduces in turn. A warp takes up to 32 packs of a piece's rows; where
// rows are narrower, its spare lanes take further rows. Bound by reading the rows.
#include "reducers.cuh"

using Value = VALUE;
using Total = TOTAL;
using Result = RESULT;
using Index = INDEX;
constexpr int THREADS = 128, IN_FLIGHT = 8;

struct GroupArgs {
  Rows<Value> rows;
  Rows<Result> initial;  // for each group, a row to start from; null for none
  const Index* order;  // the members' rows, group after group; null if they lie in that order
  const long long* offsets;  // of the groups in `order`; null if each has `length` members
  const long long* owners;  // each piece's group; null if each group has `pieces_each`
  const long long* first_pieces;
  const long long* schedule;  // the order in which to take the pieces; null for their own
  const long long* sizes;  // the groups' members in the first launch; null if each had `size`
  const double* centres;  // for each group; if given, the terms are squared deviations from them
  Total* totals;  // for each piece; null in the last launch
  Result* results;
  long long width;
  long long pieces;
  long long pieces_each;
  long long length;
  long long size;
  int piece_rows;
  int across;  // lanes across a row, a power of two
  int divide;
};

extern "C" __global__ void __launch_bounds__(THREADS) reduce_groups(const GroupArgs a) {
  const long long tiles = (a.width + 32 * PACK - 1) / (32 * PACK), turn = global_warp() / tiles;
  if (turn >= a.pieces) return;
  const long long piece = a.schedule ? a.schedule[turn] : turn;
  const long long group = a.owners ? a.owners[piece] : piece / a.pieces_each;
  const long long group_start = a.offsets ? a.offsets[group] : group * a.length;
  const long long group_end = a.offsets ? a.offsets[group + 1] : group_start + a.length;
  const long long start = group_start + (piece - (a.owners ? a.first_pieces[group] : group * a.pieces_each)) * a.piece_rows;
  const int members = min(group_end - start, (long long)a.piece_rows);
  const int down = 32 / a.across, first_member = lane_id() / a.across;
  const long long column = ((global_warp() - turn * tiles) * 32 + lane_id() % a.across) * PACK;
  const bool inside = column < a.width;

  REDUCER<Total> mine[PACK];
  Total centre[PACK];
#pragma unroll
  for (int v = 0; v < PACK; ++v) {
    mine[v] = REDUCER<Total>::empty();
    if (CENTRED && inside) centre[v] = a.centres[group * a.width + column + v];
  }
  for (int member = first_member; inside && member < members; member += IN_FLIGHT * down) {
    Index rows[IN_FLIGHT];
    Pack<Value, PACK> loaded[IN_FLIGHT];
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i) {
      const long long at = start + min(member + i * down, members - 1);
      rows[i] = a.order ? a.order[at] : at;
    }
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i) loaded[i] = load_pack<Pack<Value, PACK>>(a.rows[rows[i]] + column);
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i) {
      if (member + i * down >= members) break;
#pragma unroll
      for (int v = 0; v < PACK; ++v) {
        const Total term = convert<Total>(loaded[i].values[v]);
        mine[v].add(CENTRED ? ufunc::square(ufunc::subtract(term, centre[v])) : term);
      }
    }
  }
#pragma unroll
  for (int v = 0; v < PACK; ++v) merge_lanes(mine[v], a.across, 32);
  if (!inside || first_member) return;

  if (a.totals) {
#pragma unroll
    for (int v = 0; v < PACK; ++v) a.totals[piece * a.width + column + v] = mine[v].result();
    return;
  }
  Pack<Result, PACK> results;
  if (a.initial.first) results = load_pack<Pack<Result, PACK>>(a.initial[group] + column);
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
