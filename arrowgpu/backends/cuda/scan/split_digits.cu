// Splits shifted rows into digits; where DOWN is 1, their columns instead. A block takes 32 vectors of one share, and a
// thread 16 values of each slab. Bound by two reads of the rows: the first finds each vector's scale.
#include "runtime/shifted_rows.cuh"
#include "scan/split_layout.cuh"

constexpr int VECTORS = 32, CHUNKS = 8, CHUNK_VALUES = 16;

struct SplitDigitsArgs : ShiftedRowsArgs {
  const int* exponents;  // null, or for each column the power of two to multiply it by
  unsigned char* digits;
  SplitFacts* facts;
  int slabs;  // of a share
};

// A value as mantissa * 2^(exponent - 1075), taken apart without float64 arithmetic.
struct Parts {
  unsigned long long mantissa;
  int exponent;
  bool negative;

  __device__ Parts(double x, int added) : negative(__double2hiint(x) < 0) {
    const int stored = __double2hiint(x) >> 20 & 0x7ff;
    mantissa = (__double_as_longlong(x) & 0xfffffffffffffLL) | (long long)(stored != 0) << 52;
    exponent = stored == 0x7ff ? 1 << 20 : mantissa ? max(stored, 1) + added : -(1 << 20);
  }

  // The least exponent under which it leaves the highest digit room to be rounded up.
  __device__ int ceiling() const { return exponent + (mantissa >= 0xfeull << 45); }

  __device__ unsigned long long digits_under(int top) const {
    const long long size = top - exponent < 64 ? mantissa << 2 >> (top - exponent) : 0;
    // Adding 128 to each digit, and taking it off again bytewise, carries so that all lie from -128 to 127.
    constexpr long long HALVES = 0x80808080808080;
    return ((negative ? -size : size) + HALVES) ^ HALVES;
  }
};

extern "C" __global__ void __launch_bounds__(VECTORS * CHUNKS) split_digits(const SplitDigitsArgs a) {
  __shared__ int tops[VECTORS][CHUNKS], nonzeros[VECTORS][CHUNKS];
  __shared__ double totals[VECTORS][CHUNKS];
  // Neighbouring threads read neighbouring memory.
  const int mine = DOWN ? lane_id() : threadIdx.x / CHUNKS, chunk = DOWN ? threadIdx.x / 32 : threadIdx.x % CHUNKS;
  const long long vector = (long long)blockIdx.x * VECTORS + mine, start = (long long)blockIdx.y * a.slabs * SEGMENT_BYTES;
  const long long length = vector < (DOWN ? a.columns : a.count) ? (DOWN ? a.count : a.columns) : 0;

  // A product does not mind an order of the values that both sides share.
  const auto parts_at = [&](int slab, int i, double* total) {
    const long long at = start + slab * SEGMENT_BYTES + i * CHUNKS + chunk;
    if (at >= length) return Parts(0, 0);
    const long long row = DOWN ? at : vector, column = DOWN ? vector : at;
    double x = column < a.width ? widen(a.rows[row][column]) : target_at(a, row, column);
    if (DOWN && a.scales) {
      x = shifted(x, a.shift[column], a.scales[row]);
      if (total) *total = fma(x, a.scales[row], *total);
    } else {
      if (a.shift) x -= a.shift[column];
      if (total) *total = DOWN ? *total + x : fma(x, x, *total);
    }
    return Parts(x, !DOWN && a.exponents ? a.exponents[column] : 0);
  };

  int top = 8, nonzero = 0;
  double total = 0;
  for (int slab = 0; slab < a.slabs; ++slab) {
#pragma unroll
    for (int i = 0; i < CHUNK_VALUES; ++i) {
      const Parts parts = parts_at(slab, i, &total);
      top = max(top, parts.ceiling()), nonzero += parts.mantissa != 0;
    }
  }
  tops[mine][chunk] = top, nonzeros[mine][chunk] = nonzero, totals[mine][chunk] = total;
  __syncthreads();
  for (int other : tops[mine]) top = max(top, other);

  const long long tile = (long long)blockIdx.y * gridDim.x * VECTORS / TILE + vector / TILE;
  unsigned char* target = a.digits + tile * DIGITS * a.slabs * SLAB_BYTES + chunk_offset(vector % TILE, chunk);
  for (int slab = 0; slab < a.slabs; ++slab) {
    unsigned words[DIGITS][4] = {};
#pragma unroll
    for (int i = 0; i < CHUNK_VALUES; ++i) {
      const unsigned long long digits = parts_at(slab, i, nullptr).digits_under(top);
#pragma unroll
      for (int digit = 0; digit < DIGITS; ++digit)
        words[digit][i / 4] |= (unsigned)(digits >> 8 * (DIGITS - 1 - digit) & 0xff) << 8 * (i % 4);
    }
#pragma unroll
    for (int digit = 0; digit < DIGITS; ++digit)
      *(uint4*)(target + ((long long)digit * a.slabs + slab) * SLAB_BYTES) = {
          words[digit][0], words[digit][1], words[digit][2], words[digit][3]};
  }

  if (threadIdx.x >= VECTORS) return;
  top = nonzero = 0, total = 0;
  for (int part = 0; part < CHUNKS; ++part)
    top = max(top, tops[threadIdx.x][part]), nonzero += nonzeros[threadIdx.x][part], total += totals[threadIdx.x][part];
  // The highest digit is the top 7 bits of 55.
  const double scale = top < 2047 + 6 ? __hiloint2double((top - 6) << 20, 0) : NAN_D;
  const double error = TERM_ERROR * (nonzero + 1) * scale * scale + (a.columns / CHUNKS + 20) * 0x1p-53 * total;
  a.facts[(long long)blockIdx.y * gridDim.x * VECTORS + blockIdx.x * VECTORS + threadIdx.x] = {
      scale, total, has_direction(total) ? rsqrt(total) : NAN_D, error * (0x1p51 / (a.columns + 8)) + 0x1p-900};
}
