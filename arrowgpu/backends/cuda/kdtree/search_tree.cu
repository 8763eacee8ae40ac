// Exact search of a k-d tree. One warp a query, one lane a child or a row; bound by the cache's latency.
//
// A box's distance is that of its nearest point, by the very steps that give a row's. Each step is monotonic, so
// no row in the box gets less, and no allowance for rounding is needed. Equal distances compare by first rows.
#include "kdtree/tree_layout.cuh"
#include "topk/best_rows.cuh"
#include "topk/distance.cuh"

struct SearchTreeArgs {
  const Point* points;
  const int* row_positions;
  const Point* boxes;
  const int* firsts;
  const int* row_tags;  // null if nothing is hidden, as is the next
  const int* node_tags;
  const Value* queries;
  const double* limits;  // null, or a radius for each query
  const int* own;        // null, or the component that is hidden from each query
  const unsigned long long* order;  // null, or the sorted keys of `place_queries`
  double* distances;
  long long* positions;
  double radius;
  long long count;
  int width;
  int depth;
  int metric;
  int k;
};

template <int METRIC>
struct Walk {
  const SearchTreeArgs& a;
  double* distances;  // the hits so far, in order, in shared memory
  int* positions;
  double limit;  // a hit must come before this distance and position
  int own, limit_position = NO_ROW, hits = 0;
  double query[WIDEST_TREE];

  template <class Coordinate>
  __device__ double distance_to(Coordinate coordinate) const {
    Sums sums = {0, 0, 0};
#pragma unroll
    for (int i = 0; i < WIDEST_TREE; ++i)
      if (i < a.width) add_term<METRIC>(sums, coordinate(i), query[i]);
    return a.metric == EUCLIDEAN ? sqrt(sums.total) : sums.total;
  }

  __device__ bool is_visible(const int* tags, long long at) const {
    return !tags || (tags[at] != HIDDEN && tags[at] != own);
  }

  __device__ bool could_be_hit(double distance, int position) const {
    return BestRows::before(distance, position, limit, limit_position);
  }

  __device__ void insert(double distance, int position) {
    const int last = min(hits, a.k - 1);
    // From the back, each place takes the hit before it, or the new one, or stays.
    for (int base = last & ~31; base >= 0; base -= 32) {
      const int at = base + lane_id();
      const bool changes = at <= last && (at == hits || BestRows::before(distance, position, distances[at], positions[at]));
      const double earlier = changes && at ? distances[at - 1] : -INF_D;
      const int earlier_position = changes && at ? positions[at - 1] : 0;
      const bool shifts = BestRows::before(distance, position, earlier, earlier_position);
      __syncwarp();
      if (changes) distances[at] = shifts ? earlier : distance, positions[at] = shifts ? earlier_position : position;
      __syncwarp();
      if (!__shfl_sync(ALL_LANES, shifts, 0)) break;
    }
    hits = last + 1;
    if (hits == a.k) limit = distances[last], limit_position = positions[last];
  }

  __device__ void measure(long long leaf) {
    const Point* points = a.points + leaf * a.width * 32 + lane_id();
    const int position = a.row_positions[leaf * 32 + lane_id()];
    const double distance = distance_to([&](int i) { return points[32 * i]; });
    bool waits = position != NO_ROW && is_visible(a.row_tags, leaf * 32 + lane_id());
    while (const unsigned lanes = __ballot_sync(ALL_LANES, waits = waits && could_be_hit(distance, position))) {
      const int lane = __ffs(lanes) - 1;
      insert(__shfl_sync(ALL_LANES, distance, lane), __shfl_sync(ALL_LANES, position, lane));
      waits &= lane != lane_id();
    }
  }

  // Visits the children of `parent`, which are nodes of LEVEL, nearest first. Above the root there is one child.
  template <int LEVEL>
  __device__ void visit(int parent) {
    double distance = -INF_D;
    int first = 0;
    bool waits = lane_id() < nodes_at(a.depth, LEVEL);
    if (waits && (LEVEL == 0 || a.depth > 5 * LEVEL)) {
      const long long group = first_group_at(a.depth, LEVEL) + parent;
      const Point* box = a.boxes + group * a.width * 64 + lane_id();
      first = a.firsts[group * 32 + lane_id()];
      distance = distance_to([&](int i) { return fmin(fmax(query[i], (double)box[64 * i]), (double)box[64 * i + 32]); });
      waits = first != NO_ROW && is_visible(a.node_tags, group * 32 + lane_id());
    }
    const int key = (__double2hiint(distance) & ~31) | lane_id();
    while (true) {
      waits = waits && could_be_hit(distance, first);
      const int nearest = warp_min(waits ? key : NO_ROW);
      if (nearest == NO_ROW) return;
      waits &= nearest != key;
      if constexpr (LEVEL == 0) measure(32LL * parent + (nearest & 31));
      else visit<LEVEL - 1>(32 * parent + (nearest & 31));
    }
  }
};

extern "C" __global__ void __launch_bounds__(128) search_tree(const SearchTreeArgs a) {
  extern __shared__ __align__(8) unsigned char memory[];
  if (global_warp() >= a.count) return;
  const long long at = a.order ? (unsigned)a.order[global_warp()] : global_warp();
  const int warp = threadIdx.x >> 5;
  double* distances = (double*)memory + warp * a.k;
  int* positions = (int*)((double*)memory + (blockDim.x >> 5) * a.k) + warp * a.k;
  const int hits = with_terms(a.metric, [&](auto terms) {
    constexpr int METRIC = decltype(terms)::value;
    if constexpr (METRIC == COSINE || METRIC == DOT) {
      return 0;
    } else {
      Walk<METRIC> walk = {a, distances, positions, a.limits ? a.limits[at] : a.radius, a.own ? a.own[at] : HIDDEN};
      bool usable = true;
#pragma unroll
      for (int i = 0; i < WIDEST_TREE; ++i) {
        walk.query[i] = i < a.width ? widen(a.queries[at * a.width + i]) : 0;
        usable &= isfinite(walk.query[i]);
      }
      if (usable) walk.template visit<MOST_LEVELS - 1>(0);
      return walk.hits;
    }
  });
  for (int i = lane_id(); i < a.k; i += 32) {
    a.distances[at * a.k + i] = i < hits ? distances[i] : NAN_D;
    a.positions[at * a.k + i] = i < hits ? positions[i] : -1;
  }
}

struct PlaceQueriesArgs {
  const Value* queries;
  const int* dimensions;  // of each halving's nodes in turn, from index 1, as are the pivots
  const double* pivots;
  unsigned long long* keys;  // a leaf near the query, above the query's number
  long long count;
  int width;
  int depth;
};

// Queries that are taken in the order of these keys find each other's nodes in the cache. One thread a query.
extern "C" __global__ void place_queries(const PlaceQueriesArgs a) {
  const long long at = global_thread();
  if (at >= a.count) return;
  unsigned long long node = 1;
  for (int made = 0; made < a.depth; ++made)
    node = 2 * node + (widen(a.queries[at * a.width + a.dimensions[node]]) >= a.pivots[node]);
  a.keys[at] = node << 32 | at;
}
