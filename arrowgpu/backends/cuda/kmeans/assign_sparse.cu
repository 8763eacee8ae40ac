// Sparse rows against dense centres in float64, by the split squares of backends/cpu/kmeans/sparse.py.
#include "kmeans/cluster_rows.cuh"

struct Split { double high, low; };

// Rounded step by step, so that a square splits alike in both kernels.
__device__ inline Split split_square(double x, double ceiling) {
  const double square = __dmul_rn(x, x), high = __dadd_rn(__dadd_rn(square, ceiling), -ceiling);
  return {high, __dadd_rn(square, -high)};
}

struct SquareCentresArgs {
  const double* centres;
  double* squares;  // [centre]: a power of two above its squared length, and the sums of the two parts
  long long width;
};

// One block a centre.
extern "C" __global__ void square_centres(const SquareCentresArgs a) {
  __shared__ double warp_sums[32];
  const double* centre = a.centres + blockIdx.x * a.width;
  double squared = 0, high = 0, low = 0;
  for (long long i = threadIdx.x; i < a.width; i += blockDim.x) squared = fma(centre[i], centre[i], squared);
  const double ceiling = __hiloint2double((__double2hiint(block_sum(squared, warp_sums)) & 0x7ff00000) + (2 << 20), 0);
  for (long long i = threadIdx.x; i < a.width; i += blockDim.x) {
    const Split split = split_square(centre[i], ceiling);
    high += split.high, low += split.low;
  }
  high = block_sum(high, warp_sums), low = block_sum(low, warp_sums);
  double* squares = a.squares + 3LL * blockIdx.x;
  if (threadIdx.x == 0) squares[0] = ceiling, squares[1] = high, squares[2] = low;
}

struct AssignSparseArgs : ClusterRowsArgs {
  const double* by_term;  // [width][clusters]
  const double* squares;
  double* distances;
  double* all_distances;  // if given, [row - first][clusters] is filled under the metric, and nothing else is
  long long first;
  long long end;
  int clusters;
  int metric;
};

// One warp a row, one lane a centre. Bound by reading the centres' values at the rows' terms.
extern "C" __global__ void assign_sparse(const AssignSparseArgs a) {
  const long long at = a.first + global_warp();
  if (at >= a.end || !a.units[at]) return;
  const ClusterRow row(a, at);
  const double unit = a.units[at];
  Nearest nearest;
  for (int centre = lane_id(); centre < a.clusters; centre += 32) {
    const double* squares = a.squares + 3LL * centre;
    double inside = 0, high = 0, low = 0;
#pragma unroll 4
    for (long long i = 0; i < row.length; ++i) {
      const double opposite = a.by_term[row.dimension(i) * a.clusters + centre];
      const double difference = fma(widen(row.values[i]), unit, -opposite);
      const Split split = split_square(opposite, squares[0]);
      inside = fma(difference, difference, inside), high += split.high, low += split.low;
    }
    const double distance = inside + fmax((squares[1] - high) + (squares[2] - low), 0.0);
    nearest.offer(distance, centre);
    if (a.all_distances)
      a.all_distances[(at - a.first) * a.clusters + centre] = a.metric == COSINE ? distance / 2 : sqrt(distance);
  }
  nearest.share_among(32);
  if (lane_id() == 0 && !a.all_distances) a.labels[at] = nearest.centre, a.distances[at] = nearest.distance;
}
