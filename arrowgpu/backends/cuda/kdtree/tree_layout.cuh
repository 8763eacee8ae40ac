// How a k-d tree lies in memory (docs/internals/exactness.md).
//
// The rows are halved `depth` times into leaves of at most 32. Five halvings make one level, so a node has 32
// children, and a warp looks at all of them at once. Level 0 is the leaves. Each level is padded to whole groups
// of 32 nodes: points[leaf][dimension][32], boxes[group][dimension][low, high][32], firsts[group][32].
#pragma once
#include "runtime/values.cuh"

// float where that holds the column's values exactly, and otherwise double.
using Point = POINT;

constexpr int WIDEST_TREE = 8, MOST_LEVELS = 5, NO_ROW = 0x7fffffff;

// A row's tag is its component, and a node's is the one that all its rows share.
constexpr int HIDDEN = -1, MIXED = -2;

__device__ inline int nodes_at(int depth, int level) { return 1 << max(0, depth - 5 * level); }

__device__ inline int first_group_at(int depth, int level) {
  int first = 0;
  for (int below = 0; below < level; ++below) first += nodes_at(depth, below + 1);
  return first;
}
