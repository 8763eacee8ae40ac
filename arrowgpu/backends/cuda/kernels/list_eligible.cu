// Lists the rows that pass a filter and are not null, in no fixed order. One thread a row.
#include "basics.cuh"

struct ListArgs {
  const bool* allowed;
  const bool* valid;
  int* listed;  // their count, then their positions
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
  if (threadIdx.x == 0 && block_size) block_start = atomicAdd(a.listed, block_size);
  __syncthreads();
  if (passes) a.listed[1 + block_start + place] = row;
}
