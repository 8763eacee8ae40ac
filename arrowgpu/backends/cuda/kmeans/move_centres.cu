// The mean of each cluster, from its fixed-point sums. One block a centre.
#include "kmeans/cluster_rows.cuh"

struct MoveCentresArgs {
  const long long* sums;
  const double* factors;
  const double* centres;
  double* moved;
  double* outcome;  // each centre's squared move, then each cluster's weight
  double radix;
  long long width;
  int limbs;
  int spherical;
};

__device__ inline double total_of(const MoveCentresArgs& a, long long dimension) {
  double total = 0;
  for (long long limb = a.limbs - 1; limb >= 0; --limb)
    total = total / a.radix + a.sums[(limb * gridDim.x + blockIdx.x) * (a.width + 1) + dimension];
  return total / a.factors[dimension];
}

extern "C" __global__ void __launch_bounds__(1024) move_centres(const MoveCentresArgs a) {
  __shared__ double warp_sums[32];
  const double *centre = a.centres + blockIdx.x * a.width, weight = total_of(a, a.width);
  double* moved = a.moved + blockIdx.x * a.width;
  double squared = 0, shift = 0;
  for (long long i = threadIdx.x; i < a.width; i += blockDim.x) {
    const double mean = moved[i] = total_of(a, i) / weight;
    squared = fma(mean, mean, squared);
  }
  const double length = a.spherical ? sqrt(block_sum(squared, warp_sums)) : 1;
  for (long long i = threadIdx.x; i < a.width; i += blockDim.x) {
    const double value = moved[i] = weight > 0 && length > 0 ? moved[i] / length : centre[i];
    shift = fma(value - centre[i], value - centre[i], shift);
  }
  shift = block_sum(shift, warp_sums);
  if (threadIdx.x == 0) a.outcome[blockIdx.x] = shift, a.outcome[gridDim.x + blockIdx.x] = weight;
}
