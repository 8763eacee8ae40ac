// Finds the strings that are equal, through a hash table of positions. One thread a string; bound by the table's
// scattered reads. Afterwards table[slots[i]] is the first string that equals string i.
#include "runtime/basics.cuh"

struct TextCodesArgs {
  const unsigned char* bytes;
  const long long* offsets;
  int* table;  // -1 where empty, and at most half full
  int* slots;
  int count;
  unsigned mask;
};

extern "C" __global__ void text_codes(const TextCodesArgs a) {
  if (global_thread() >= a.count) return;
  const int me = global_thread();
  const unsigned char* own = a.bytes + a.offsets[me];
  const long long length = a.offsets[me + 1] - a.offsets[me];
  unsigned long long hash = length;
  for (long long i = 0; i < length; ++i) hash = (hash ^ hash >> 29 ^ own[i]) * 0x9e3779b97f4a7c15ull;

  for (unsigned slot = scramble(hash >> 32) & a.mask;; slot = (slot + 1) & a.mask) {
    // A slot may pass from one string to another, but only to an equal one.
    int held = ((volatile int*)a.table)[slot];
    if (held < 0) held = atomicCAS(a.table + slot, -1, me);
    if (held >= 0) {
      bool is_equal = a.offsets[held + 1] - a.offsets[held] == length;
      const unsigned char* other = a.bytes + a.offsets[held];
      for (long long i = 0; is_equal && i < length; ++i) is_equal = own[i] == other[i];
      if (!is_equal) continue;
      if (me < held) atomicMin(a.table + slot, me);
    }
    a.slots[me] = slot;
    return;
  }
}
