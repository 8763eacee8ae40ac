// Lists the rows that pass a filter and are not null, in no fixed order. One thread a row.
#include "runtime/basics.cuh"

struct ListArgs {
  const bool* allowed;
  const bool* valid;
  unsigned long long* progress;  // the blocks done, then the rows listed (32 bits); 0 before and after
  int* listed;
  int* size;
  int count;
};

extern "C" __global__ void list_eligible(const ListArgs a) {
  __shared__ int block_size, block_start;
  const long long row = global_thread();
  const bool passes = row < a.count && (!a.allowed || a.allowed[row]) && (!a.valid || a.valid[row]);
  if (threadIdx.x == 0) block_size = 0;
  __syncthreads();
  const int place = passes ? atomicAdd(&block_size, 1) : 0;
  __syncthreads();
  if (threadIdx.x == 0) {
    const unsigned long long before = atomicAdd(a.progress, 1ull << 32 | block_size);
    block_start = (int)before;
    if (before >> 32 == gridDim.x - 1) *a.size = block_start + block_size, *a.progress = 0;
  }
  __syncthreads();
  if (passes) a.listed[block_start + place] = row;
}
