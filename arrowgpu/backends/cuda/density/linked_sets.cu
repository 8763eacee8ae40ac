// Sets of rows, joined to their hits. One thread an asker; bound by the scattered reads of the hits' roots.
//
// A row's parent is always an earlier row of its set, so every walk ends, and a set's root is its first row
// in whatever order the threads run.
#include "runtime/basics.cuh"

struct WeighHitsArgs {
  const long long* askers;
  const long long* positions;
  const double* weights;  // null if each row weighs 1
  int* hits;
  double* totals;
  long long count;
  int width;
};

extern "C" __global__ void weigh_hits(const WeighHitsArgs a) {
  const long long asker = global_thread();
  if (asker >= a.count) return;
  const long long row = a.askers[asker], *positions = a.positions + asker * a.width;
  double total = 0;
  int rank = 0;
  for (; rank < a.width && positions[rank] >= 0; ++rank)
    if (positions[rank] != row) total += a.weights ? a.weights[positions[rank]] : 1;
  a.hits[asker] = rank, a.totals[asker] = total;
}

// Halves the path on its way.
__device__ inline int find_root(volatile int* parents, int row) {
  for (int parent; (parent = parents[row]) != row;) {
    const int grandparent = parents[parent];
    if (grandparent != parent) parents[row] = grandparent;
    row = grandparent;
  }
  return row;
}

struct JoinSetsArgs {
  const long long* askers;
  const long long* positions;
  int* parents;
  long long count;
  int width;
};

extern "C" __global__ void join_sets(const JoinSetsArgs a) {
  const long long asker = global_thread();
  if (asker >= a.count) return;
  const long long* positions = a.positions + asker * a.width;
  int mine = a.askers[asker];
  if (a.parents[mine] < 0) return;
  for (int rank = 0; rank < a.width && positions[rank] >= 0; ++rank) {
    int theirs = positions[rank];
    if (a.parents[theirs] < 0) continue;
    while ((mine = find_root(a.parents, mine)) != (theirs = find_root(a.parents, theirs))) {
      const int later = max(mine, theirs);
      if (atomicCAS(a.parents + later, later, min(mine, theirs)) == later) break;
    }
  }
}

struct FlattenSetsArgs {
  int* parents;
  long long count;
};

// Each thread writes only its own row, so the last value there is the root.
extern "C" __global__ void flatten_sets(const FlattenSetsArgs a) {
  const long long row = global_thread();
  volatile int* parents = a.parents;
  if (row >= a.count || parents[row] < 0) return;
  for (int above = parents[row], next; (next = parents[above]) != above;) parents[row] = above = next;
}

struct LowestRootsArgs {
  const long long* positions;
  const int* roots;
  int* lowest;
  long long count;
  int width;
};

extern "C" __global__ void lowest_roots(const LowestRootsArgs a) {
  const long long asker = global_thread();
  if (asker >= a.count) return;
  const long long* positions = a.positions + asker * a.width;
  // Unsigned, so that -1 is higher than any row.
  unsigned lowest = 0x7fffffff;
  for (int rank = 0; rank < a.width && positions[rank] >= 0; ++rank)
    lowest = min(lowest, (unsigned)a.roots[positions[rank]]);
  a.lowest[asker] = lowest;
}
