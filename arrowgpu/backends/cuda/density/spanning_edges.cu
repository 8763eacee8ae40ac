// Boruvka's choice of edges under mutual reachability; backends/density.py defines the keys. One thread a row;
// bound by the scattered reads of its neighbours' components.
#include "runtime/basics.cuh"

constexpr unsigned long long NO_EDGE = ~0ull;

struct EdgeKey {
  unsigned long long weight, length, ends;

  __device__ bool exists() const { return ends != NO_EDGE; }
  __device__ int earlier() const { return ends >> 32; }
  __device__ int later() const { return ends & 0xffffffffu; }

  __device__ bool operator<(const EdgeKey& other) const {
    return weight != other.weight ? weight < other.weight
                                  : length != other.length ? length < other.length : ends < other.ends;
  }
};

__device__ inline EdgeKey edge_key(double weight, double length, long long row, long long other) {
  return {(unsigned long long)__double_as_longlong(weight), (unsigned long long)__double_as_longlong(length),
          (unsigned long long)(min(row, other) << 32 | max(row, other))};
}

struct OfferEdgesArgs {
  const long long* askers;
  const double* distances;
  const long long* positions;
  const double* cores;
  const int* components;
  const unsigned long long* ceilings;  // null if a short result is complete
  unsigned long long* edges;
  unsigned long long* floors;
  double alpha;
  long long count;
  int width;
  int k;
};

extern "C" __global__ void offer_edges(const OfferEdgesArgs a) {
  const long long asker = global_thread();
  if (asker >= a.count) return;
  const long long row = a.askers[asker];
  const double core = a.cores[row];
  const int own = a.components[row];
  const EdgeKey none = {NO_EDGE, NO_EDGE, NO_EDGE};
  EdgeKey lightest = ((EdgeKey*)a.edges)[row];
  if (lightest.exists() && a.components[lightest.earlier()] == a.components[lightest.later()]) lightest = none;

  // No edge to a hit, or to any row after it, is below the key that ignores the hit's own core distance.
  EdgeKey rest = none;
  int rank = 0;
  for (; rank < a.width; ++rank) {
    const long long other = a.positions[asker * a.width + rank];
    if (other < 0) break;
    const double length = a.distances[asker * a.width + rank], least = fmax(length / a.alpha, core);
    rest = edge_key(least, length, row, other);
    if (lightest < rest) break;
    if (a.components[other] == own) continue;
    const EdgeKey edge = edge_key(fmax(least, a.cores[other]), length, row, other);
    if (edge < lightest) lightest = edge;
  }
  ((EdgeKey*)a.edges)[row] = lightest;
  if (rank < a.k) rest = a.ceilings ? ((const EdgeKey*)a.ceilings)[own] : none;
  const EdgeKey floor = rest < lightest ? rest : lightest;
  if (((EdgeKey*)a.floors)[row] < floor) ((EdgeKey*)a.floors)[row] = floor;
}

struct LowerEdgesArgs {
  const unsigned long long* edges;
  const int* components;
  unsigned long long* lightest;
  long long count;
  int word;
};

// An atomic minimum takes one word, so each launch settles one, among the edges that tie on those before it.
extern "C" __global__ void lower_edges(const LowerEdgesArgs a) {
  const long long row = global_thread();
  if (row >= a.count) return;
  const EdgeKey edge = ((const EdgeKey*)a.edges)[row];
  if (!edge.exists()) return;
  const unsigned long long mine = a.word == 0 ? edge.weight : a.word == 1 ? edge.length : edge.ends;
  for (int end = 0; end < 2; ++end) {
    unsigned long long* best = a.lightest + 3LL * a.components[end ? edge.later() : edge.earlier()];
    const bool tied = (a.word < 1 || best[0] == edge.weight) && (a.word < 2 || best[1] == edge.length);
    // Reading first spares a large component's word most of the atomics.
    if (tied && mine < __ldcg(best + a.word)) atomicMin(best + a.word, mine);
  }
}

struct MarkDoubtsArgs {
  const unsigned long long* floors;
  const int* components;
  const unsigned long long* lightest;
  bool* in_doubt;
  int* doubts;
  long long count;
};

extern "C" __global__ void mark_doubts(const MarkDoubtsArgs a) {
  const long long row = global_thread();
  const int own = row < a.count ? a.components[row] : -1;
  const bool doubts = own >= 0 && ((const EdgeKey*)a.floors)[row] < ((const EdgeKey*)a.lightest)[own];
  if (own >= 0) a.in_doubt[row] = doubts;
  // Lanes that share the first one's component add as one, which spares a large component most of the atomics.
  const unsigned lanes = __ballot_sync(ALL_LANES, doubts);
  if (!lanes) return;
  const int first = __ffs(lanes) - 1;
  const bool shares = __shfl_sync(ALL_LANES, own, first) == own;
  const int sharing = __popc(__ballot_sync(ALL_LANES, doubts && shares));
  if (lane_id() == first || (doubts && !shares)) atomicAdd(a.doubts + own, shares ? sharing : 1);
}
