// Chooses the centres of a column's cells from a sample of its rows. The choice changes only the time of a search.
//
// A quantized row's error follows its distance to its centre. So the next centre is the sampled row that most
// lowers the sum of the logarithms of those distances: a crowd counts as much as a far group, and an outlier
// counts for nothing.
#include "runtime/values.cuh"

// Logarithms are in sixteenths of a bit. No row counts for more than MOST_GAIN.
constexpr int STEPS_A_BIT = 16, MOST_GAIN = 8 * STEPS_A_BIT, UNUSABLE = -32768;

struct WidenSampleArgs {
  const Value* rows;
  const bool* valid;
  double* sample;  // NaN for a row that cannot serve
  long long count;
  int size;
  int width;
  int metric;
};

// One warp a sampled row.
extern "C" __global__ void widen_sample(const WidenSampleArgs a) {
  const long long which = global_warp();
  if (which >= a.size) return;
  const long long position = sampled_position(which, a.size, a.count);
  const Value* row = a.rows + position * a.width;
  const double unit = a.valid && !a.valid[position] ? 0 : warp_unit_factor(row, a.width, a.metric);
  for (int i = lane_id(); i < a.width; i += 32) a.sample[which * a.width + i] = unit ? widen(row[i]) * unit : NAN_D;
}

struct MediansArgs {
  const double* sample;
  const int* members;  // [cell][most], each list ended by -1 unless it is full
  double* centres;
  int most;
  int width;
};

// A median stays inside a crowd when a few other rows join it. One warp a cell and a dimension.
extern "C" __global__ void cell_medians(const MediansArgs a) {
  const long long dimension = global_warp();
  if (dimension >= a.width) return;
  const int* members = a.members + blockIdx.y * a.most;
  const auto value = [&](int i) { return a.sample[(long long)members[i] * a.width + dimension]; };
  int size = 0;
  while (size < a.most && members[size] >= 0) ++size;
  double* median = a.centres + (long long)blockIdx.y * a.width + dimension;
  if (!size) *median = 0;
  for (int i = lane_id(); i < size; i += 32) {
    const double mine = value(i);
    int rank = 0;
    for (int other = 0; other < size; ++other) rank += value(other) < mine || (value(other) == mine && other < i);
    if (rank == size / 2) *median = mine;
  }
}

struct LogsArgs {
  const double* squared;
  short* logs;
  long long count;
};

// A double's high bits are close to its logarithm.
extern "C" __global__ void take_logs(const LogsArgs a) {
  const long long at = global_thread();
  if (at < a.count) a.logs[at] = isfinite(a.squared[at]) ? __double2hiint(a.squared[at]) >> 16 : UNUSABLE;
}

struct __align__(16) EightLogs { short logs[8]; };

struct PickArgs {
  const short* logs;  // [size][size]
  short* nearest;     // each row's logarithm to its nearest centre so far
  int* labels;
  int* gains;               // as last computed; they only fall
  unsigned long long* won;  // for each step, the best gain above its row, or 0 if none was worth a cell
  int size;                 // a multiple of 8
  int least_gain;
  int step;  // step 0 has no winner to take in
};

// Takes in the last step's winner, and finds the next. One warp a candidate; bound by reading `logs` from the cache.
// Blocks see `nearest` before or after the first has lowered it, and lower it for themselves either way.
extern "C" __global__ void pick_centre(const PickArgs a) {
  if (a.step && !a.won[a.step - 1]) return;
  const short* winner = a.step ? a.logs + (a.won[a.step - 1] & 0xffffffff) * a.size : a.nearest;
  if (blockIdx.x == 0) {
    for (int row = threadIdx.x; row < a.size; row += blockDim.x)
      if (winner[row] < a.nearest[row]) a.nearest[row] = winner[row], a.labels[row] = a.step;
  }
  const long long candidate = global_warp();
  if (candidate >= a.size || (a.step && a.gains[candidate] < a.least_gain)) return;
  const short* logs = a.logs + candidate * a.size;
  int gain = 0;
#pragma unroll 4
  for (int first = 8 * lane_id(); first < a.size; first += 8 * 32) {
    const auto eight_of = [&](const short* all) { return *(const EightLogs*)(all + first); };
    const EightLogs before = eight_of(a.nearest), won = eight_of(winner), mine = eight_of(logs);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int lowered = min(before.logs[i], won.logs[i]) - mine.logs[i];
      if (first + i != candidate && mine.logs[i] != UNUSABLE) gain += min(max(lowered, 0), MOST_GAIN);
    }
  }
  gain = __shfl_sync(ALL_LANES, warp_sum_through(gain), 31);
  if (lane_id()) return;
  a.gains[candidate] = gain;
  if (gain >= a.least_gain) atomicMax(a.won + a.step, (unsigned long long)gain << 32 | candidate);
}
