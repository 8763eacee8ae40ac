// What surrounds a graph search by cuVS: vectors in the form that it takes, a filter as its bits, and the
// true distances of the nodes that it finds. Each is bound by reading its input once.
#include "topk/best_rows.cuh"
#include "topk/distance.cuh"

// As in graph_points.py.
enum PointType { FLOAT32_POINTS, FLOAT16_POINTS, INT8_POINTS, UINT8_POINTS };
// cuVS builds its graph in float16, and differences must fit that too.
constexpr double FARTHEST = 16384;

struct PointArgs {
  const Value* vectors;
  const int* members;    // the vector of each point; null where they are numbered alike
  const double* centre;  // may be null
  unsigned char* points;
  double* exact;   // may be null
  bool* faithful;  // whether a point is its vector but for rounding; may be null
  double scale;
  long long count;
  int width;
  int point_width;
  int point_type;
  int to_unit;
};

// One warp a point.
extern "C" __global__ void make_points(const PointArgs a) {
  const long long at = global_warp();
  if (at >= a.count) return;
  const Value* vector = a.vectors + (a.members ? a.members[at] : at) * a.width;
  const double factor = warp_unit_factor(vector, a.width, a.to_unit ? COSINE : EUCLIDEAN);
  const bool whole = a.point_type >= INT8_POINTS;
  const double lowest = !whole ? -FARTHEST : a.point_type == INT8_POINTS ? -128 : 0;
  const double highest = !whole ? FARTHEST : lowest + 255;
  bool faithful = factor != 0;
  for (int i = lane_id(); i < a.point_width; i += 32) {
    double x = 0;
    if (i < a.width) {
      const double given = widen(vector[i]);
      if (a.exact) a.exact[at * a.width + i] = given;
      if (factor != 0) x = (given * factor - (a.centre ? a.centre[i] : 0)) * a.scale;
    }
    const double held = fmin(fmax(whole ? rint(x) : x, lowest), highest);
    faithful &= held == x;
    const long long place = at * a.point_width + i;
    if (whole) a.points[place] = (unsigned char)(int)held;
    else if (a.point_type == FLOAT16_POINTS) ((Float16*)a.points)[place] = convert<Float16>(held);
    else ((float*)a.points)[place] = held;
  }
  faithful = __all_sync(ALL_LANES, faithful);
  if (a.faithful && lane_id() == 0) a.faithful[at] = faithful;
}

struct NodeBitsArgs {
  const bool* allowed;
  const int* members;
  unsigned* bits;
  long long nodes;
};

// One thread a node.
extern "C" __global__ void pack_allowed(const NodeBitsArgs a) {
  const long long node = global_thread();
  const unsigned word = __ballot_sync(ALL_LANES, node < a.nodes && a.allowed[a.members ? a.members[node] : node]);
  if (node < a.nodes && lane_id() == 0) a.bits[node >> 5] = word;
}

struct RankNodesArgs {
  const Value* rows;
  const int* members;
  const bool* allowed;    // may be null
  const unsigned* found;  // `candidates` a query, among them repeats and numbers past the last node
  const double* queries;
  const bool* faithful;
  double* distances;
  long long* positions;
  long long nodes;
  int candidates;
  int width;
  int metric;
  int k;
  int room;
};

// One block a query, one thread a candidate.
extern "C" __global__ void __launch_bounds__(256, 3) rank_nodes(const RankNodesArgs a) {
  const long long query = blockIdx.x;
  const unsigned* found = a.found + query * a.candidates;
  BestRows best(a.k, a.room, nullptr);
  best.offer(
      a.faithful[query] ? a.candidates : 0,
      [&](int i, double& distance, int& position) {
        const unsigned node = found[i];
        bool wanted = node < a.nodes;
        for (int earlier = 0; earlier < i; ++earlier) wanted &= found[earlier] != node;
        if (!wanted) return false;
        position = a.members ? a.members[node] : (int)node;
        if (a.allowed && !a.allowed[position]) return false;
        const Value* row = a.rows + (long long)position * a.width;
        distance = to_distance(row_sums(row, a.queries + query * a.width, a.width, a.metric), a.metric);
        return distance <= INF_D;
      },
      [](double&, int&) {});
  best.write(a.distances + query * a.k, a.positions + query * a.k);
}
