// Lists, for each cell of the rows, the centres that could be nearest to one of them (docs/internals/clustering.md).
// One block a cell; bound by reading the distances between the cells and the centres.
#include "kmeans/centre_layout.cuh"
#include "scan/cell_bounds.cuh"

struct ListCentresArgs {
  const double* distances;  // [cell][centre], squared
  const double* squared_radii;
  const int* first_tiles;  // of the rows
  int* spans;              // [cell][2]: its list's start and end in `listed`; empty if there was no room
  int* listed;             // each list is filled to a whole tile with -1
  int* tallies;
  int room;
  int clusters;
  int width;
};

extern "C" __global__ void list_centres(const ListCentresArgs a) {
  __shared__ double least_of_warps[32];
  __shared__ int start, size;
  const int cell = blockIdx.x;
  const double* distances = a.distances + (long long)cell * a.clusters;
  double least = INF_D;
  for (int centre = threadIdx.x; centre < a.clusters; centre += blockDim.x) least = fmin(least, distances[centre]);
  least = -warp_max(-least);
  if (lane_id() == 0) least_of_warps[threadIdx.x >> 5] = least;
  __syncthreads();
  least = -warp_max(lane_id() < blockDim.x >> 5 ? -least_of_warps[lane_id()] : -INF_D);

  // A centre more than the cell's diameter beyond the nearest is farther than that one from each of its rows.
  const Rounding rounding(a.width, EUCLIDEAN);
  const double reach = sqrt(rounding.above(least)) + 2 * sqrt(a.squared_radii[cell]), limit = rounding.above(reach * reach);
  const bool has_rows = a.first_tiles[cell + 1] > a.first_tiles[cell];
  const auto could_win = [&](int centre) {
    return has_rows && centre < a.clusters && !(rounding.below(distances[centre]) > limit);
  };
  int count = 0;
  for (int first = 0; first < a.clusters; first += blockDim.x) count += __syncthreads_count(could_win(first + threadIdx.x));
  const int padded = (count + TILE - 1) / TILE * TILE;
  if (threadIdx.x == 0) start = atomicAdd(a.tallies + LISTED_CENTRES, padded), size = 0;
  __syncthreads();
  const bool fits = start + padded <= a.room;
  if (threadIdx.x == 0) a.spans[2 * cell] = fits ? start : 0, a.spans[2 * cell + 1] = fits ? start + padded : 0;
  if (!fits) return;
  // The order of a list decides no label.
  for (int centre = threadIdx.x; centre < a.clusters; centre += blockDim.x)
    if (could_win(centre)) a.listed[start + atomicAdd(&size, 1)] = centre;
  for (int at = count + threadIdx.x; at < padded; at += blockDim.x) a.listed[start + at] = -1;
}
