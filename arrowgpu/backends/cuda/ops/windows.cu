// Sums or means over windows of rows whose ends never move back, by additions alone. A thread takes one pack
// of values for a tile of windows, in runs that share a pivot: the end of the run's first window. What lies
// before the pivot is added up backwards, and the last STASH totals are kept in shared memory; what lies
// after it is added up forwards. Long spans come from a tree of totals, whose leaves hold LEAF rows and whose
// other nodes hold FAN nodes. Bound by memory.
#include "runtime/numbers.cuh"

using Value = VALUE;
using Total = TOTAL;
using Result = RESULT;
// As in windows.py.
constexpr int THREADS = 128, LEAF = 32, FAN = 4;
constexpr int IN_FLIGHT = STASH > 1 && STASH <= 8 ? 4 : 8;

struct WindowTree {
  Rows<Value> rows;
  const long long* members;
  const double* fades;  // for each member; only where FADING
  Total* nodes;  // level after level from the leaves, whole nodes only; null where no window needs them
  double* node_weights;  // for each node, its `weight` and its `fade`; only where FADING
  long long leaves;
  long long width;
  long long lanes;  // the threads across a row, of which the last few may idle
};

struct WindowLevelArgs : WindowTree {
  long long first;  // of this level's nodes
  long long first_below;  // -1 for the leaves
  long long count;
};

struct WindowTotalArgs : WindowTree {
  const long long* starts;
  const long long* stops;
  const long long* targets;
  Result* results;
  int* not_finite;
  long long count;
  int tile;
  int divide;
};

// The total of some consecutive members. `weight` is the sum of their weights, and `fade` their fades' product.
struct Span {
  Total totals[PACK] = {};
  double weight = 0, fade = 1;

  template <class T>
  __device__ void append(const Pack<T, PACK>& later, double its_weight, double its_fade) {
#pragma unroll
    for (int v = 0; v < PACK; ++v) {
      if constexpr (FADING) totals[v] = fma((double)totals[v], its_fade, convert<double>(later.values[v]));
      else totals[v] += convert<Total>(later.values[v]);
    }
    if (FADING) weight = fma(weight, its_fade, its_weight), fade *= its_fade;
  }
};

// Appends `count` members, from `at` in steps of STEP, and calls `after` with the number done each time.
template <int STEP, class After>
__device__ inline void append_members(
    const WindowTree& a, long long column, Span& span, long long at, int count, After after) {
  for (int done = 0; done < count; done += IN_FLIGHT) {
    long long rows[IN_FLIGHT];
    double fades[IN_FLIGHT];
    Pack<Value, PACK> loaded[IN_FLIGHT];
    // Past the end the last member is read again. With no test among them, the loads overlap.
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i) {
      const long long member = at + STEP * min(done + i, count - 1);
      rows[i] = a.members[member];
      fades[i] = FADING ? a.fades[member] : 1;
    }
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i) loaded[i] = load_pack<Pack<Value, PACK>>(a.rows[rows[i]] + column);
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i) {
      if (done + i < count) {
        span.append(loaded[i], 1, fades[i]);
        after(done + i + 1);
      }
    }
  }
}

__device__ inline void append_members(const WindowTree& a, long long column, Span& span, long long from, long long to) {
  append_members<1>(a, column, span, from, to - from, [](int) {});
}

__device__ inline void append_nodes(const WindowTree& a, long long column, Span& span, long long from, long long to) {
  for (; from < to; from += FAN - 1) {
    Pack<Total, PACK> loaded[FAN - 1];
    double2 weights[FAN - 1] = {};
#pragma unroll
    for (int i = 0; i < FAN - 1; ++i) {
      const long long node = min(from + i, to - 1);
      loaded[i] = load_pack<Pack<Total, PACK>>(a.nodes + node * a.width + column);
      if (FADING) weights[i] = ((const double2*)a.node_weights)[node];
    }
#pragma unroll
    for (int i = 0; i < FAN - 1; ++i)
      if (from + i < to) span.append(loaded[i], weights[i].x, weights[i].y);
  }
}

// Any members, in their order: up the tree from the first, and down it to the last.
__device__ inline Span span_of(const WindowTree& a, long long column, long long start, long long stop) {
  static_assert(FAN == 4);
  Span span;
  const long long last_leaf = stop / LEAF;
  long long from = (start + LEAF - 1) / LEAF, to = last_leaf;
  if (a.nodes && from < to) {
    append_members(a, column, span, start, from * LEAF);
    long long first = 0;
    int shift = 0;
    for (; (from + FAN - 1) / FAN < to / FAN; to /= FAN, first += a.leaves >> shift, shift += 2) {
      const long long parent = (from + FAN - 1) / FAN;
      append_nodes(a, column, span, first + from, first + parent * FAN);
      from = parent;
    }
    for (;; from = to * FAN, shift -= 2, first -= a.leaves >> shift, to = last_leaf >> shift) {
      append_nodes(a, column, span, first + from, first + to);
      if (!shift) break;
    }
    start = last_leaf * LEAF;
  }
  append_members(a, column, span, start, stop);
  return span;
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) window_level(const IN_PLACE WindowLevelArgs a) {
  const long long node = global_thread() / a.lanes, column = (global_thread() - node * a.lanes) * PACK;
  if (node >= a.count || column >= a.width) return;
  Span span;
  if (a.first_below < 0) append_members(a, column, span, node * LEAF, (node + 1) * LEAF);
  else append_nodes(a, column, span, a.first_below + node * FAN, a.first_below + (node + 1) * FAN);
  Pack<Total, PACK> totals;
#pragma unroll
  for (int v = 0; v < PACK; ++v) totals.values[v] = span.totals[v];
  store_pack(a.nodes + (a.first + node) * a.width + column, totals);
  if (FADING && column == 0) ((double2*)a.node_weights)[a.first + node] = make_double2(span.weight, span.fade);
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) window_totals(const IN_PLACE WindowTotalArgs a) {
  __shared__ Total stash[STASH > 1 ? STASH : 1][PACK][STASH > 1 ? THREADS : 1];
  const long long tile = global_thread() / a.lanes, column = (global_thread() - tile * a.lanes) * PACK;
  const long long first = tile * a.tile;
  if (first >= a.count || column >= a.width) return;
  const long long *starts = a.starts + first, *stops = a.stops + first, *targets = a.targets + first;
  const int count = min(a.count - first, (long long)a.tile);
  bool finite = true;

  for (int next = 0; next < count;) {
    // A long step at either end of a window ends the run, since the tree crosses it sooner.
    const long long start = starts[next], pivot = stops[next];
    const long long last_start = min(pivot, start + STASH - 1), last_stop = pivot + 2 * a.tile;
    const auto is_in_run = [&](int window) { return (starts[window] <= last_start) & (stops[window] <= last_stop); };
    int last = count - 1;
    if (!is_in_run(last)) {
      int beyond = last;
      for (last = next; beyond - last > 1;) {
        const int middle = (last + beyond) / 2;
        if (is_in_run(middle)) last = middle;
        else beyond = middle;
      }
    }

    const int moved = starts[last] - start;
    Span span = span_of(a, column, start + moved, pivot);
    if constexpr (STASH > 1) {
      const auto keep = [&](int done) {
#pragma unroll
        for (int v = 0; v < PACK; ++v) stash[moved - done][v][threadIdx.x] = span.totals[v];
      };
      keep(0);
      append_members<-1>(a, column, span, start + moved - 1, moved, keep);
      span = Span();
    }

    int due = 0;  // how far past the pivot the next window ends
    const auto write_those_ended = [&](int done) {
      while (due == done) {
        const int skipped = STASH > 1 ? starts[next] - start : 0;
        const long long target = targets[next], size = pivot + done - start - skipped;
        due = ++next <= last ? stops[next] - pivot : -1;
        const double divisor = !a.divide || !size ? 1 : FADING ? span.weight : (double)size;
        const double factor = is_same<Result, double> ? 1 : __drcp_rn(divisor);
        Pack<Result, PACK> results;
#pragma unroll
        for (int v = 0; v < PACK; ++v) {
          Total total = span.totals[v];
          if constexpr (STASH > 1) total += stash[skipped][v][threadIdx.x];
          if constexpr (is_float<Total>) {
            finite &= (__double2hiint(total) & 0x7ff00000) != 0x7ff00000;
            // The product's second rounding is lost in a narrower result.
            total = is_same<Result, double> ? total / divisor : total * factor;
          }
          results.values[v] = convert<Result>(total);
        }
        store_pack(a.results + target * a.width + column, results);
      }
    };
    const int added = stops[last] - pivot;
    write_those_ended(0);
    append_members<1>(a, column, span, pivot, added, write_those_ended);
  }
  if (!finite) *a.not_finite = 1;
}
