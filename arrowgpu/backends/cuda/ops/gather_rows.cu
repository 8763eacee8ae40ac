// Copies rows by position, bit for bit. The result is one run of words, of which a block takes 1,024 and a
// thread four, whatever the width of a row. Bound by memory.
#include "runtime/numbers.cuh"

using Word = WordOf<WORD_BYTES>::Type;
constexpr int THREADS = 256, MY_WORDS = 4, BLOCK_WORDS = THREADS * MY_WORDS;

// As in launch.py.
struct FewPositions { long long at[128]; };

struct GatherArgs {
  Rows<Word> source;
  Rows<Word> otherwise;  // where a position is negative, the row of the result's own number; null for zeros
  const long long* positions;
  Word* out;
  long long last;  // of the source; any later position reads this row
  long long count;
  long long words;  // in a row
};

struct GatherFewArgs {
  FewPositions positions;
  Rows<Word> source;
  Word* out;
  long long last;
  long long count;
  long long words;
};

template <class Args>
__device__ inline void gather(const Args& a, const long long* positions, Rows<Word> otherwise) {
  const long long count = a.count, words = a.words;
  const long long first = (long long)blockIdx.x * BLOCK_WORDS, first_row = first / words;
  const long long skipped = first - first_row * words;
  long long rows[MY_WORDS], columns[MY_WORDS], from[MY_WORDS];
  Word loaded[MY_WORDS] = {};
#pragma unroll
  for (int i = 0; i < MY_WORDS; ++i) {
    const long long offset = skipped + i * THREADS + threadIdx.x;
    const unsigned later = words >= BLOCK_WORDS ? offset >= words : (unsigned)offset / (unsigned)words;
    rows[i] = min(first_row + later, count - 1);
    columns[i] = offset - later * words;
    from[i] = min(positions[rows[i]], a.last);
  }
#pragma unroll
  for (int i = 0; i < MY_WORDS; ++i)
    if (from[i] >= 0 || otherwise.first) loaded[i] = (from[i] >= 0 ? a.source[from[i]] : otherwise[rows[i]])[columns[i]];
#pragma unroll
  for (int i = 0; i < MY_WORDS; ++i) {
    const long long at = first + i * THREADS + threadIdx.x;
    if (at < count * words) a.out[at] = loaded[i];
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) gather_rows(const GatherArgs a) {
  gather(a, a.positions, a.otherwise);
}

// The positions come with the launch, which spares an upload and the wait for it.
extern "C" __global__ void __launch_bounds__(THREADS) gather_few_rows(const IN_PLACE GatherFewArgs a) {
  gather(a, a.positions.at, {});
}
