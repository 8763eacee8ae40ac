// The weights of each row's edges to its neighbours. One thread a row, which finds its bandwidth by bisection.
#include "runtime/basics.cuh"

// As in backends/umap.py.
constexpr double NARROWEST_BANDWIDTH = 0.001;
constexpr int OCTAVES = 24, HALVINGS = 26;

struct MembershipsArgs {
  const double* distances;
  float* weights;
  long long count;
  double connectivity;
  double limit;
  float total;
  int width;
};

extern "C" __global__ void memberships(const MembershipsArgs a) {
  const long long row = global_thread();
  if (row >= a.count) return;
  const double* distances = a.distances + row * a.width;
  float* weights = a.weights + row * a.width;
  int zeros = 0, reached = 0;
  double sum = 0;
  for (; reached < a.width && distances[reached] < a.limit; ++reached)
    zeros += distances[reached] <= 0, sum += distances[reached];
  for (int rank = reached; rank < a.width; ++rank) weights[rank] = 0;
  if (!reached) return;

  const auto nonzero = [&](int which) { return which ? distances[min(zeros + which, reached) - 1] : 0.0; };
  const int whole = (int)min(a.connectivity, (double)a.width);
  const double near = nonzero(whole) + (a.connectivity - whole) * (nonzero(whole + 1) - nonzero(whole));
  // Gaps are shares of the largest, so that float32 serves at any scale. They wait where the weights will be.
  const double unit = distances[reached - 1] > near ? distances[reached - 1] - near : 1;
  for (int rank = 0; rank < reached; ++rank) weights[rank] = max(distances[rank] - near, 0.0) / unit;

  float octave = 0, step = OCTAVES;
  for (int halving = 0; halving < HALVINGS; ++halving) {
    const float steepness = exp2f(octave);
    float total = 0;
    for (int rank = 0; rank < reached; ++rank) total += __expf(-weights[rank] * steepness);
    step /= 2, octave += total > a.total ? step : -step;
  }
  const float steepness = fminf(exp2f(octave), unit / fabs(NARROWEST_BANDWIDTH * sum / reached));
  for (int rank = 0; rank < reached; ++rank) weights[rank] = expf(-weights[rank] * steepness);
}
