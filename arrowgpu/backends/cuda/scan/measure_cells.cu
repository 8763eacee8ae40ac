// Rows against the centres of cells: their distances, each row's cell, and the bounds of scan/cell_bounds.cuh.
#include "scan/cell_bounds.cuh"
#include "topk/distance_tile.cuh"

struct CentreDistancesArgs {
  const Value* rows;
  const double* centres;
  double* distances;  // as `to_centre_distance` gives them
  long long count;
  int width;
  int cells;
  int metric;
};

// One block takes 128 rows by 64 centres. Bound by the card's float64 arithmetic.
extern "C" __global__ void __launch_bounds__(THREADS, 2) centre_distances(const CentreDistancesArgs a) {
  __shared__ __align__(16) SharedTile shared_tile;
  __shared__ double squared_lengths[TILE_ROWS + TILE_QUERIES];
  const unsigned centre_tiles = (a.cells + TILE_QUERIES - 1) / TILE_QUERIES;
  const long long first_centre = blockIdx.x % centre_tiles * TILE_QUERIES;
  const long long first_row = (long long)(blockIdx.x / centre_tiles) * TILE_ROWS;
  const int last_row = min(a.count - first_row, (long long)TILE_ROWS) - 1;
  const int last_centre = min(a.cells - first_centre, (long long)TILE_QUERIES) - 1;

  double totals[MY_ROWS][MY_QUERIES] = {};
  const auto row_at = [&](int i) { return a.rows + (first_row + min(i, last_row)) * a.width; };
  const auto centre_at = [&](int j) { return a.centres + (first_centre + min(j, last_centre)) * a.width; };
  add_tile(totals, shared_tile, squared_lengths, row_at, centre_at, a.width, a.metric);
  __syncthreads();
#pragma unroll
  for (int i = 0; i < MY_ROWS; ++i) {
    const double squared = squared_lengths[my_row(i)], unit = unit_factor(squared);
#pragma unroll
    for (int j = 0; j < MY_QUERIES; ++j) {
      if (my_row(i) > last_row || my_query(j) > last_centre) continue;
      const Sums sums = {totals[i][j], squared, squared_lengths[TILE_ROWS + my_query(j)]};
      a.distances[(first_row + my_row(i)) * a.cells + first_centre + my_query(j)] = to_centre_distance(sums, unit, a.metric);
    }
  }
}

struct AssignCellsArgs {
  const double* distances;
  const bool* valid;
  short* labels;
  double* squared_radii;
  long long* margins;
  long long count;
  int width;
  int cells;
  int metric;
};

// One warp a row. Bound by reading the distances.
extern "C" __global__ void assign_cells(const AssignCellsArgs a) {
  const long long row = global_warp();
  if (row >= a.count) return;
  const double* distances = a.distances + row * a.cells;
  const int own = warp_argmin(a.cells, [&](int cell) { return distances[cell]; });
  const bool usable = own >= 0 && (!a.valid || a.valid[row]);
  if (lane_id() == 0) a.labels[row] = usable ? own : 0;
  if (!usable) return;
  const Rounding rounding(a.width, a.metric);
  const double squared = rounding.above(distances[own]);
  // Reading first spares nearly all the atomics.
  if (lane_id() == 0 && squared > __ldcg(a.squared_radii + own))
    atomicMax((long long*)a.squared_radii + own, __double_as_longlong(squared));
  long long* margins = a.margins + own * a.cells;
#pragma unroll 4
  for (int cell = lane_id(); cell < a.cells; cell += 32) {
    const long long margin = ordered_bits(rounding.below(distances[cell]) - squared);
    if (margin < __ldcg(margins + cell)) atomicMin(margins + cell, margin);
  }
}
