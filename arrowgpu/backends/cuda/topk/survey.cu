// What must be known before rows are quantized: the column's centre, each row's size, and the order
// in which to lay the rows out. One warp a row; bound by one read of the column.
#include "runtime/values.cuh"

constexpr int SAMPLE_ROWS = 256;

struct SampleArgs {
  const Value* rows;
  const bool* valid;
  double* sample;  // [width][SAMPLE_ROWS], NaN for a row that cannot serve
  long long count;
  int width;
  int metric;
};

extern "C" __global__ void sample_rows(const SampleArgs a) {
  const int which = global_warp();
  const long long position = sampled_position(which, SAMPLE_ROWS, a.count);
  const Value* row = a.rows + position * a.width;
  const double unit = a.valid && !a.valid[position] ? 0 : warp_unit_factor(row, a.width, a.metric);
  for (int i = lane_id(); i < a.width; i += 32)
    a.sample[(long long)i * SAMPLE_ROWS + which] = unit ? widen(row[i]) * unit : NAN_D;
}

struct CentreArgs {
  const double* sample;
  double* centre;
};

// One block a dimension. The mean is trimmed so that one outlying row cannot drag it away from the rest.
extern "C" __global__ void trimmed_mean(const CentreArgs a) {
  __shared__ double values[SAMPLE_ROWS], sorted[SAMPLE_ROWS];
  const double mine = values[threadIdx.x] = a.sample[(long long)blockIdx.x * SAMPLE_ROWS + threadIdx.x];
  const int usable = __syncthreads_count(!isnan(mine));
  int rank = 0;
  for (int other = 0; other < SAMPLE_ROWS; ++other)
    rank += values[other] < mine || (values[other] == mine && other < threadIdx.x);
  if (!isnan(mine)) sorted[rank] = mine;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  // Measured from the median, so that equal values give exactly themselves.
  const double median = usable ? sorted[usable / 2] : 0;
  const int trim = usable / 16;
  double sum = 0;
  for (int i = trim + threadIdx.x; i < usable - trim; i += 32) sum += sorted[i] - median;
  const double mean = median + warp_sum(sum) / max(1, usable - 2 * trim);
  if (threadIdx.x == 0) a.centre[blockIdx.x] = isfinite(mean) ? mean : 0;
}

struct MeasureArgs {
  const Value* rows;
  const bool* valid;
  const double* centres;
  const short* labels;  // each row's cell; null where there is one
  const bool* early;    // null, or false for a row that repeats many before it
  double* peaks;  // the largest centred value's size; -1 for a null or unusable row
  double* units;  // the factor that normalises the row under cosine
  unsigned long long* keys;
  double* report;  // the largest peak, and whether any row is unusable
  long long count;
  int width;
  int metric;
  int sample_stride;
  int sample_salt;
  int peak_bits;
  int position_bits;
};

constexpr int PART_BITS = 10;

// Each cell has two parts. In a plain copy the first is a random sample, and in a fitted one the rows often needed.
__device__ inline unsigned long long part_of(const MeasureArgs& a, unsigned position, bool usable) {
  if (a.labels) return 2 * a.labels[position] + (!usable || (a.early && !a.early[position]));
  return position % a.sample_stride != scramble(position / a.sample_stride * 2 + a.sample_salt) % a.sample_stride;
}

// Sorted by this key, rows lie part after part, and neighbours have nearly the same peak and length. A tile can then
// share one scale and one bias at almost no loss.
__device__ inline unsigned long long order_key(const MeasureArgs& a, unsigned position, double peak, double squared) {
  unsigned long long bucket = 0x3fff, length = 0;
  if (peak >= 0) {
    bucket = __double_as_longlong(peak) >> (52 - a.peak_bits);
    const double bucket_start = __longlong_as_double(bucket << (52 - a.peak_bits));
    const float ratio = fminf(fmaxf(squared / (bucket_start * bucket_start), 1.f), 0x1p31f);
    length = (__float_as_uint(ratio) - __float_as_uint(1.f)) >> 10;
    // Lengths rise and fall by turns, so that they do not jump inside a tile that spans two buckets.
    if (bucket & 1) length ^= 0x3ffff;
  }
  const unsigned long long key = part_of(a, position, peak >= 0) << (64 - PART_BITS) | (bucket << 18 | length) << 22;
  return key >> a.position_bits << a.position_bits | position;
}

// A sum of squares that only orders the rows. Where float64 is slow it is in float32, scaled by its largest term.
struct RoughSquares {
#if SLOW_FLOAT64
  float sum = 0;
  int top = 0;

  __device__ void move_to(int exponent) {
    sum *= __int_as_float(max(127 - 2 * (exponent - top), 0) << 23), top = exponent;
  }

  __device__ void add(double x) {
    move_to(max(top, __double2hiint(x) >> 20 & 0x7ff));
    const float scaled = narrow_by_bits(x, 1023 - top);
    sum = fmaf(scaled, scaled, sum);
  }

  __device__ void share() { move_to(warp_max(top)), sum = warp_sum(sum); }
  __device__ double value() const { return ldexp((double)sum, 2 * (top - 1023)); }
#else
  double sum = 0;

  __device__ void add(double x) { sum = fma(x, x, sum); }
  __device__ void share() { sum = warp_sum(sum); }
  __device__ double value() const { return sum; }
#endif
};

// A warp takes 32 rows one after another, and each lane then writes the results of one.
extern "C" __global__ void measure_rows(const MeasureArgs a) {
  const long long first = global_warp() * 32;
  double my_peak = -1, my_unit = 0;
  RoughSquares my_squares;
  for (int turn = 0; turn < 32 && first + turn < a.count; ++turn) {
    if (a.valid && !a.valid[first + turn]) continue;
    const Value* row = a.rows + (first + turn) * a.width;
    if (turn < 31 && first + turn + 1 < a.count) warp_prefetch(row + a.width, a.width);
    const double* centre = a.centres + (a.labels ? a.labels[first + turn] : 0) * (long long)a.width;
    double unit = 1;
    bool finite = true;
    if (a.metric == COSINE) {
      const double squared = warp_squared_length(row, a.width);
      unit = SLOW_FLOAT64 ? rsqrt(squared) : 1 / sqrt(squared), finite = has_direction(squared);
    }
    RoughSquares squares;
    int peak_high = 0;
#pragma unroll 12
    for (int i = lane_id(); i < a.width; i += 32) {
      const double x = widen(row[i]), centred = fma(x, unit, -centre[i]);
      finite &= is_number(x);
      squares.add(centred);
      peak_high = max(peak_high, __double2hiint(centred) & 0x7fffffff);
    }
    squares.share();
    peak_high = warp_max(peak_high);
    if (!__all_sync(ALL_LANES, finite)) {
      if (lane_id() == 0) a.report[1] = 1;
    } else if (lane_id() == turn) {
      // Rounded up from its high word. Zero stays zero: what it hides is far below any usable peak.
      my_peak = __hiloint2double(min(peak_high + (peak_high > 0), 0x7ff00000), 0);
      my_squares = squares;
      my_unit = unit;
    }
  }
  const long long position = first + lane_id();
  if (position < a.count) {
    a.peaks[position] = my_peak;
    a.units[position] = my_unit;
    a.keys[position] = order_key(a, position, my_peak, my_squares.value());
  }
  const long long largest = __double_as_longlong(warp_max(fmax(my_peak, 0.0)));
  if (lane_id() == 0) atomicMax((long long*)a.report, largest);
}

struct UnusableArgs {
  const Value* rows;
  const bool* valid;
  bool* unusable;
  long long count;
  long long width;
  int metric;
};

extern "C" __global__ void find_unusable(const UnusableArgs a) {
  const long long position = global_warp();
  if (position >= a.count) return;
  const bool present = !a.valid || a.valid[position];
  const Value* row = a.rows + position * a.width;
  const bool unusable = present && (a.metric == COSINE ? !has_direction(warp_squared_length(row, a.width))
                                                       : !warp_unit_factor(row, a.width, a.metric));
  if (lane_id() == 0) a.unusable[position] = unusable;
}
