// Builds a k-d tree. Each halving is a sort of all the rows, by their node and then by one of their values;
// those sorts bound it. How the rows are divided changes only the time of a search.
#include "kdtree/tree_layout.cuh"

struct TreeRowsArgs {
  const Value* rows;
  unsigned long long* keys;  // node, value and position, from the high bits down
  long long count;
  int width;
  int position_bits;
  int depth;  // the halvings made so far
};

__device__ inline long long first_slot(const TreeRowsArgs& a, long long node) { return node * a.count >> a.depth; }

__device__ inline long long position_at(const TreeRowsArgs& a, long long slot) {
  return a.depth ? a.keys[slot] & ((1ull << a.position_bits) - 1) : slot;
}

struct SplitArgs : TreeRowsArgs {
  int* dimensions;
  double* pivots;
};

// One warp a node. From 32 of its rows: the dimension in which they differ most, and their median in it.
extern "C" __global__ void choose_splits(const SplitArgs a) {
  const long long node = global_warp();
  if (node >> a.depth) return;
  const long long first = first_slot(a, node), size = first_slot(a, node + 1) - first;
  const Value* row = a.rows + position_at(a, first + scramble(first + lane_id() + 32 * a.depth) % size) * a.width;
  const auto value = [&](int i) { return isfinite(widen(row[i])) ? widen(row[i]) : 0; };
  int dimension = a.depth % a.width;
  double widest = 0;
  for (int i = 0; i < a.width; ++i) {
    const double x = value(i), spread = warp_sum(fabs(x - __shfl_sync(ALL_LANES, x, (lane_id() + 1) & 31)));
    if (spread > widest) widest = spread, dimension = i;
  }
  const double mine = value(dimension);
  int rank = 0;
  for (int lane = 0; lane < 32; ++lane) {
    const double other = __shfl_sync(ALL_LANES, mine, lane);
    rank += other < mine || (other == mine && lane < lane_id());
  }
  if (rank == 16) a.dimensions[node] = dimension, a.pivots[node] = mine;
}

// One thread a slot. Values are measured from the pivot, so their few bits are finest where the cut will fall.
extern "C" __global__ void key_rows(const SplitArgs a) {
  const long long slot = global_thread();
  if (slot >= a.count) return;
  const unsigned long long node = (((slot + 1) << a.depth) - 1) / a.count, position = position_at(a, slot);
  const double offset = widen(a.rows[position * a.width + a.dimensions[node]]) - a.pivots[node];
  const unsigned long long value = ordered_bits(offset + 0.0) ^ 1ull << 63;
  a.keys[slot] = node << 1 << (63 - a.depth) | value >> (a.depth + a.position_bits) << a.position_bits | position;
}

struct TreeBoxes {
  Point* boxes;
  int* firsts;
  int width;

  __device__ Point& side(long long node, int dimension, int high) const {
    return boxes[((node / 32 * width + dimension) * 2 + high) * 32 + node % 32];
  }

  // For a whole warp, whose lanes each bring one child: its first row, and its sides through `side_of`.
  template <class Side>
  __device__ void enclose(long long node, int first, Side side_of) const {
    for (int i = 0; i < width; ++i) {
      const Point low = -warp_max<Point>(first == NO_ROW ? -INF_F : -side_of(i, 0));
      const Point high = warp_max<Point>(first == NO_ROW ? -INF_F : side_of(i, 1));
      if (lane_id() == 0) side(node, i, 0) = low, side(node, i, 1) = high;
    }
    first = warp_min(first);
    if (lane_id() == 0) firsts[node] = first;
  }
};

struct FillLeavesArgs : TreeRowsArgs {
  const bool* valid;
  Point* points;
  int* positions;  // NO_ROW where a leaf has room to spare, or its row is null or unusable
  Point* boxes;
  int* firsts;
};

// One warp a leaf.
extern "C" __global__ void fill_leaves(const FillLeavesArgs a) {
  const long long leaf = global_warp(), slot = first_slot(a, leaf) + lane_id();
  if (leaf >> a.depth) return;
  const long long position = position_at(a, min(slot, a.count - 1));
  const Value* row = a.rows + position * a.width;
  bool live = slot < first_slot(a, leaf + 1) && (!a.valid || a.valid[position]);
  for (int i = 0; i < a.width; ++i) {
    live &= isfinite(widen(row[i]));
    a.points[(leaf * a.width + i) * 32 + lane_id()] = widen(row[i]);
  }
  const int first = a.positions[leaf * 32 + lane_id()] = live ? position : NO_ROW;
  TreeBoxes{a.boxes, a.firsts, a.width}.enclose(leaf, first, [&](int i, int) { return (Point)widen(row[i]); });
}

struct EncloseArgs {
  Point* boxes;
  int* firsts;
  int width;
  int depth;
  int level;  // at least 1
};

// One warp a node.
extern "C" __global__ void enclose_nodes(const EncloseArgs a) {
  const int node = global_warp();
  if (node >= nodes_at(a.depth, a.level)) return;
  const long long child = 32 * (first_group_at(a.depth, a.level - 1) + node) + lane_id();
  const TreeBoxes tree = {a.boxes, a.firsts, a.width};
  tree.enclose(32 * first_group_at(a.depth, a.level) + node, a.firsts[child],
               [&](int i, int high) { return tree.side(child, i, high); });
}

struct TagArgs {
  const int* positions;
  const bool* allowed;    // may be null
  const int* components;  // may be null
  int* row_tags;
  int* node_tags;
  int depth;
  int level;
};

// Tags one level for a search, so that it can pass over the nodes that hold nothing for it. One warp a node.
extern "C" __global__ void tag_nodes(const TagArgs a) {
  const int node = global_warp();
  if (node >= nodes_at(a.depth, a.level)) return;
  const long long child = 32LL * node + lane_id();
  int tag;
  if (a.level) {
    tag = a.node_tags[32 * first_group_at(a.depth, a.level - 1) + child];
  } else {
    const int position = a.positions[child];
    const bool hidden = position == NO_ROW || (a.allowed && !a.allowed[position]);
    tag = a.row_tags[child] = hidden ? HIDDEN : a.components ? a.components[position] : 0;
  }
  const int highest = warp_max(tag);
  const bool mixed = __any_sync(ALL_LANES, tag != HIDDEN && tag != highest || tag == MIXED);
  if (lane_id() == 0) a.node_tags[32 * first_group_at(a.depth, a.level) + node] = mixed ? MIXED : highest;
}
