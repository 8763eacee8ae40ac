// Decides which cells each query scans next. Bound by reading a few numbers for each query and cell.
#include "knn/visits.cuh"
#include "scan/cell_bounds.cuh"

struct CountLiveArgs {
  const unsigned* live;
  const int* tile_cells;
  const int* first_tiles;
  const int* slot_components;  // may be null
  // For each cell, from zeros: the end of its live tiles, its highest component plus one, the complement of its
  // lowest, and then its live rows in each level.
  int* summaries;
  int tiles;
  int levels;
};

// One warp a tile.
extern "C" __global__ void count_live(const CountLiveArgs a) {
  const long long tile = global_warp();
  if (tile >= a.tiles) return;
  int live = 0, highest = -1, lowest = 0x7fffffff;
  for (long long word = 4 * tile; word < 4 * tile + 4; ++word) {
    live += __popc(a.live[word]);
    if (!a.slot_components || !(a.live[word] >> lane_id() & 1)) continue;
    const int component = a.slot_components[32 * word + lane_id()];
    highest = max(highest, component), lowest = min(lowest, component);
  }
  highest = warp_max(highest), lowest = warp_min(lowest);
  if (lane_id() || !live) return;
  const int cell = a.tile_cells[tile];
  int* summary = a.summaries + cell * (a.levels + 3);
  atomicMax(summary, (int)tile + 1);
  atomicMax(summary + 1, highest + 1);
  atomicMax(summary + 2, 0x7fffffff - lowest);
  atomicAdd(summary + 2 + level_of(tile - a.first_tiles[cell]), live);
}

struct BoundCellsArgs {
  const double* queries;
  double* distances;  // from `centre_distances`; afterwards the least is the most promising cell
  const double* squared_radii;
  const long long* margins;
  const double* squared_gaps;
  const double* squared_lengths;
  double* floors;  // no row of the cell gets a smaller distance
  long long count;
  int width;
  int cells;
  int metric;
};

// One warp a query.
extern "C" __global__ void bound_cells(const BoundCellsArgs a) {
  const long long query = global_warp();
  if (query >= a.count) return;
  double *distances = a.distances + query * a.cells, *floors = a.floors + query * a.cells;
  const Rounding rounding(a.width, a.metric);
  if (a.metric == DOT) {
    double squared = 0;
    for (int i = lane_id(); i < a.width; i += 32) squared += a.queries[query * a.width + i] * a.queries[query * a.width + i];
    const double length = sqrt(rounding.above(warp_sum(squared)));
    for (int cell = lane_id(); cell < a.cells; cell += 32) {
      const double radius = sqrt(a.squared_radii[cell]), longest = sqrt(rounding.above(a.squared_lengths[cell])) + radius;
      const double floor = -distances[cell] - length * (radius + rounding.share * longest) - rounding.least;
      distances[cell] = floors[cell] = isfinite(floor) ? floor : -INF_D;
    }
    return;
  }
  const int own = max(0, warp_argmin(a.cells, [&](int cell) { return distances[cell]; }));
  for (int cell = lane_id(); cell < a.cells; cell += 32) {
    const double squared = rounding.below(distances[cell]);
    const double past_ball = sqrt(squared) - sqrt(a.squared_radii[cell]);
    const double margin = from_ordered_bits(a.margins[cell * a.cells + own]);
    const double past_plane = (margin + (squared - rounding.above(distances[own]))) /
                              (2 * sqrt(rounding.above(a.squared_gaps[own * a.cells + cell])));
    const double reach = fmax(fmax(past_ball, past_plane), 0.0), least = rounding.below(reach * reach);
    const double floor = a.metric == EUCLIDEAN ? sqrt(least) : a.metric == COSINE ? least / 2 : least;
    floors[cell] = distances[cell] < 0x1p900 ? floor : 0;
  }
}

struct PlanVisitsArgs {
  const double* distances;  // null for a copy with one cell, as is the next
  const double* floors;
  const double* limits;
  const unsigned char* states;
  const int* own;              // may be null
  const int* cell_components;  // the one that all of a cell's live rows have, or -1
  const int* live_counts;      // [cell][levels + 1], up to the end of each level
  unsigned char* done;         // [query][cell], the level reached
  int* tickets;                // [query][cell]: the group within the cell, above the place in the group
  int* group_sizes;            // [cell][from][to - 1]; one more, which is set if some query is unfinished
  long long count;
  int cells;
  int levels;
  int budget;  // the live rows that a query should scan in this round
};

// A query takes all that its limit has not ruled out, if that is about its budget, and else the nearest cells.
// One warp a query.
extern "C" __global__ void plan_visits(const PlanVisitsArgs a) {
  const long long query = global_warp(), row = query * a.cells;
  if (query >= a.count) return;
  const auto live_to = [&](int cell, int level) { return a.live_counts[cell * (a.levels + 1) + level]; };
  const auto visit = [&](int cell, int to) {
    const int group = a.done[row + cell] * a.levels + to - 1;
    a.tickets[row + cell] = group << TICKET_BITS | atomicAdd(a.group_sizes + cell * a.levels * a.levels + group, 1);
    a.done[row + cell] = to;
  };
  const double limit = a.limits[query];
  const bool active = a.states[query] == OPEN && limit != -INF_D;
  // A bit for each of this lane's cells.
  unsigned open = 0;
  int left = 0;
  for (int cell = lane_id(); cell < a.cells; cell += 32) {
    a.tickets[row + cell] = NO_VISIT;
    if (!active || (a.floors && a.floors[row + cell] > limit) || (a.own && a.cell_components[cell] == a.own[query])) continue;
    const int rest = live_to(cell, a.levels) - live_to(cell, a.done[row + cell]);
    left += rest, open |= (rest > 0) << cell / 32;
  }
  left = __shfl_sync(ALL_LANES, warp_sum_through(left), 31);
  if (left / 2 <= a.budget) {
    for (; open; open &= open - 1) visit(32 * (__ffs(open) - 1) + lane_id(), a.levels);
    return;
  }
  if (lane_id() == 0) a.group_sizes[a.cells * a.levels * a.levels] = 1;
  for (int budget = a.budget; budget > a.budget / 2;) {
    const int cell = warp_argmin(a.cells, [&](int cell) {
      return open >> cell / 32 & 1 ? fmin(a.distances ? a.distances[row + cell] : 0, 0x1p1000) : INF_D;
    });
    if (cell < 0) return;
    int taken = 0;
    if (cell % 32 == lane_id()) {
      const int before = live_to(cell, a.done[row + cell]);
      int to = a.done[row + cell] + 1;
      // Up to twice the budget, so that a cell is seldom left for want of a few rows.
      while (to < a.levels && (live_to(cell, to) == before || (live_to(cell, to + 1) - before) / 2 <= budget)) ++to;
      taken = live_to(cell, to) - before;
      visit(cell, to);
      open &= ~(1u << cell / 32);
    }
    budget -= __shfl_sync(ALL_LANES, taken, cell % 32);
  }
}

struct NumberVisitsArgs {
  const int* group_starts;
  int* tickets;  // each becomes its visit's number
  int* owners;   // each visit's query
  long long count;
  int cells;
  int levels;
};

// One thread a query and a cell.
extern "C" __global__ void number_visits(const NumberVisitsArgs a) {
  const long long at = global_thread();
  if (at >= a.count * a.cells || a.tickets[at] == NO_VISIT) return;
  const int ticket = a.tickets[at], group = at % a.cells * a.levels * a.levels + (ticket >> TICKET_BITS);
  const int visit = a.tickets[at] = a.group_starts[group] + ticket % (1 << TICKET_BITS);
  a.owners[visit] = at / a.cells;
}
