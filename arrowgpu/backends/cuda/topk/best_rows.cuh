// One query's k nearest rows so far, kept by one block: new rows gather behind them, and a bitonic sort
// merges the two. The list lives in shared memory, or in `spill` when k is too large for that.
#pragma once
#include "runtime/basics.cuh"

struct BestRows {
  double* distances;
  int* positions;
  int* size;
  int k, room, settled;
  int waiting = 0;  // rows behind the settled ones, complete but not yet sorted in

  // `room` is a power of two, at least k + blockDim.x.
  __device__ BestRows(int k, int room, unsigned char* spill) : k(k), room(room), settled(0) {
    extern __shared__ __align__(8) unsigned char memory[];
    __shared__ int shared_size;
    distances = (double*)(spill ? spill + 12LL * room * blockIdx.x : memory);
    positions = (int*)(distances + room);
    size = &shared_size;
    if (threadIdx.x == 0) *size = 0;
    __syncthreads();
  }

  __device__ bool full() const { return settled == k; }
  __device__ double farthest() const { return distances[settled - 1]; }

  __device__ static bool before(double distance, int position, double other_distance, int other_position) {
    return distance < other_distance || (distance == other_distance && position < other_position);
  }

  __device__ bool would_keep(double distance, int position) const {
    return !full() || before(distance, position, distances[k - 1], positions[k - 1]);
  }

  // Offers `count` items, and returns how many were wanted.
  // `pick(i, distance, position)` says whether item i is wanted and gives its row;
  // `complete(distance, position)` may then fill in the distance, with all threads busy.
  // Sorting after each of many offers takes time quadratic in k, so a PATIENT one may leave it to `finish`.
  template <bool PATIENT = false, class Pick, class Complete>
  __device__ int offer(int count, Pick pick, Complete complete) {
    int used = settled + waiting, all_wanted = 0;
    for (int first = 0; first < count; first += blockDim.x) {
      double distance = 0;
      int position = 0;
      const bool wanted = first + threadIdx.x < count && pick(first + threadIdx.x, distance, position);
      if (wanted) {
        const int place = atomicAdd(size, 1);
        distances[place] = distance, positions[place] = position;
      }
      const int added = __syncthreads_count(wanted);
      used += added, all_wanted += added;
      const bool last = count - first <= blockDim.x;
      if (used > settled + waiting && (last || used + blockDim.x > room)) {
        for (int i = settled + waiting + threadIdx.x; i < used; i += blockDim.x) complete(distances[i], positions[i]);
        if (PATIENT && used - k < k / 8 && used + blockDim.x <= room) {
          waiting = used - settled;
          __syncthreads();
        } else {
          settle(used);
        }
        used = settled + waiting;
      }
    }
    return all_wanted;
  }

  __device__ void finish() {
    if (waiting) settle(settled + waiting);
  }

  __device__ void settle(int used) {
    const int span = used > 1 ? 1 << (32 - __clz(used - 1)) : 1;
    for (int i = used + threadIdx.x; i < span; i += blockDim.x) distances[i] = INF_D, positions[i] = 0x7fffffff;
    settled = min(k, used), waiting = 0;
    if (threadIdx.x == 0) *size = settled;
    __syncthreads();
    for (int run = 1; run < span; run <<= 1) {
      for (int gap = run; gap; gap >>= 1) {
        for (int pair = threadIdx.x; pair < span / 2; pair += blockDim.x) {
          const int low = 2 * pair - (pair & (gap - 1)), high = low + gap;
          const double low_distance = distances[low], high_distance = distances[high];
          const int low_position = positions[low], high_position = positions[high];
          if (before(high_distance, high_position, low_distance, low_position) == !(low & 2 * run)) {
            distances[low] = high_distance, positions[low] = high_position;
            distances[high] = low_distance, positions[high] = low_position;
          }
        }
        __syncthreads();
      }
    }
  }

  // Takes up a result that `write` left, of `count` hits.
  __device__ void resume(const double* hit_distances, const long long* hit_positions, int count) {
    for (int i = threadIdx.x; i < count; i += blockDim.x)
      distances[i] = hit_distances[i], positions[i] = hit_positions[i];
    settled = count;
    if (threadIdx.x == 0) *size = count;
    __syncthreads();
  }

  __device__ void write(double* hit_distances, long long* hit_positions, double radius = INF_D) const {
    for (int i = threadIdx.x; i < k; i += blockDim.x) {
      const bool is_hit = i < settled && distances[i] <= radius;
      hit_distances[i] = is_hit ? distances[i] : NAN_D;
      hit_positions[i] = is_hit ? positions[i] : -1;
    }
  }
};
