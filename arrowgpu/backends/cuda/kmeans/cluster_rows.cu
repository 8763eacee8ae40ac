// k-means' passes over single rows: their sizes, their cost, and their tickets in a draw. The first two take
// a warp a row and are bound by one read of the column.
#include "kmeans/cluster_rows.cuh"

constexpr int SHARED_PEAKS = 4096;

struct SizeRowsArgs : ClusterRowsArgs {
  const bool* valid;
  int* peaks;   // the high word of each dimension's largest size
  int* report;  // the rows that are not missing, and 0x7fffffff less the high word of their least peak
  int metric;
};

extern "C" __global__ void size_rows(const SizeRowsArgs a) {
  __shared__ int shared_peaks[SHARED_PEAKS];
  const int kept = a.width <= SHARED_PEAKS ? a.width : 0;
  for (int i = threadIdx.x; i < kept; i += blockDim.x) shared_peaks[i] = 0;
  __syncthreads();
  int present = 0, least = 0x7fffffff;
  for (long long at = global_warp(); at < a.count; at += all_warps()) {
    const ClusterRow row(a, at);
    const double unit = a.valid && !a.valid[at] ? 0 : warp_unit_factor(row.values, row.length, a.metric);
    if (lane_id() == 0) a.units[at] = unit;
    if (!unit) continue;
    int peak = 0;
#pragma unroll 4
    for (long long i = lane_id(); i < row.length; i += 32) {
      const int size = __double2hiint(widen(row.values[i]) * unit) & 0x7fffffff;
      peak = max(peak, size);
      if (kept) atomicMax(shared_peaks + row.dimension(i), size);
      else if (size > __ldcg(a.peaks + row.dimension(i))) atomicMax(a.peaks + row.dimension(i), size);
    }
    peak = warp_max(peak);
    if (peak) least = min(least, peak);
    ++present;
  }
  if (lane_id() == 0 && present) atomicAdd(a.report, present), atomicMax(a.report + 1, 0x7fffffff - least);
  __syncthreads();
  for (int i = threadIdx.x; i < kept; i += blockDim.x)
    if (shared_peaks[i] > __ldcg(a.peaks + i)) atomicMax(a.peaks + i, shared_peaks[i]);
}

// Bin i counts units of 2^(32 i - 1075), so that every float64 is a whole number in three neighbouring bins.
constexpr int COST_BINS = 66;

struct CostRowsArgs : ClusterRowsArgs {
  const double* centres;
  double* distances;  // those of sparse rows were found with their labels
  unsigned long long* bins;
};

extern "C" __global__ void cost_rows(const CostRowsArgs a) {
  __shared__ unsigned long long bins[COST_BINS];
  if (threadIdx.x < COST_BINS) bins[threadIdx.x] = 0;
  __syncthreads();
  for (long long at = global_warp(); at < a.count; at += all_warps()) {
    const int label = a.labels[at];
    if (label < 0) continue;
    double distance = SPARSE ? a.distances[at] : 0;
    if (!SPARSE) {
      const Value* row = a.values + at * a.width;
      const double *centre = a.centres + label * a.width, unit = a.units[at];
#pragma unroll 6
      for (long long i = lane_id(); i < a.width; i += 32) {
        const double difference = fma(widen(row[i]), unit, -centre[i]);
        distance = fma(difference, difference, distance);
      }
      distance = warp_sum(distance);
      if (lane_id() == 0) a.distances[at] = distance;
    }
    const unsigned long long bits = __double_as_longlong(fabs(distance * weight_of(a, at)));
    const int exponent = max(1, (int)(bits >> 52)), shift = exponent & 31;
    const unsigned long long whole = bits - ((exponent - 1ull) << 52);
    if (lane_id() < 3) {
      const unsigned piece = lane_id() ? whole >> 1 >> (32 * lane_id() - shift - 1) : whole << shift;
      atomicAdd(bins + (exponent >> 5) + lane_id(), (unsigned long long)piece);
    }
  }
  __syncthreads();
  if (threadIdx.x < COST_BINS && bins[threadIdx.x]) atomicAdd(a.bins + threadIdx.x, bins[threadIdx.x]);
}

// As `Lottery` and `luck` in backends/kmeans.py.
struct DrawTicketsArgs : ClusterRowsArgs {
  const double* distances;
  const double* per_cluster;
  unsigned long long* tickets;
  double per_distance;
  unsigned long long seed;
  long long start;
  int seeded;
};

__device__ inline double luck(unsigned long long seed, unsigned long long position) {
  unsigned long long mixed = position * 0x9e3779b97f4a7c15ull + seed;
  mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9ull;
  mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111ebull;
  return (((mixed ^ mixed >> 31) >> 11) + 1) * 0x1p-53;
}

extern "C" __global__ void draw_tickets(const DrawTicketsArgs a) {
  const long long at = global_thread();
  if (at >= a.count) return;
  double key = a.units[at] ? weight_of(a, at) : 0;
  if (key > 0 && !a.seeded) {
    key = a.distances[at];
  } else if (key > 0) {
    if (a.per_cluster) key *= a.per_distance * a.distances[at] + a.per_cluster[a.labels[at]];
    key /= luck(a.seed, a.start + at);
  }
  a.tickets[at] = (unsigned long long)(__double2hiint(key) & 0x7fffffff) << 32 | ~(unsigned)at;
}
