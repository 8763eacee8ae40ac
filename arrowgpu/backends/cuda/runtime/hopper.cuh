// Hopper's barriers, bulk copies and warpgroup products. Addresses are in shared memory unless typed.
#pragma once

__device__ inline void barrier_init(unsigned barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

__device__ inline void barrier_arrive(unsigned barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

__device__ inline void barrier_expect(unsigned barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

__device__ inline void barrier_wait(unsigned barrier, unsigned parity) {
  asm volatile(
      "{ .reg .pred done;\n"
      "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra again; }" ::"r"(barrier), "r"(parity) : "memory");
}

__device__ inline void bulk_copy(unsigned target, const void* source, int bytes, unsigned barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               ::"r"(target), "l"(source), "r"(bytes), "r"(barrier) : "memory");
}

// Describes segments of 128 swizzled bytes, in groups of eight that are 1,024 bytes apart.
__device__ inline unsigned long long matrix_at(unsigned address) {
  return 1ull << 62 | (1024ull >> 4) << 32 | 1ull << 16 | (address & 0x3ffff) >> 4;
}

#define EIGHT(kind, d, i) \
  kind(d[i]), kind(d[i + 1]), kind(d[i + 2]), kind(d[i + 3]), \
  kind(d[i + 4]), kind(d[i + 5]), kind(d[i + 6]), kind(d[i + 7])
#define SIXTY_FOUR(kind, d) \
  EIGHT(kind, d, 0), EIGHT(kind, d, 8), EIGHT(kind, d, 16), EIGHT(kind, d, 24), \
  EIGHT(kind, d, 32), EIGHT(kind, d, 40), EIGHT(kind, d, 48), EIGHT(kind, d, 56)
#define SIXTY_FOUR_OPERANDS \
  "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, " \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}"

// sums (+)= 64 rows of `left` times 128 rows of `right`, over 32 bytes of each.
__device__ inline void multiply(int (&sums)[64], unsigned long long left, unsigned long long right, int add) {
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %66, 0;\n"
               "wgmma.mma_async.sync.aligned.m64n128k32.s32.s8.s8 " SIXTY_FOUR_OPERANDS ", %64, %65, add; }"
               : SIXTY_FOUR("+r", sums) : "l"(left), "l"(right), "r"(add));
}

__device__ inline void multiply(float (&sums)[64], unsigned long long left, unsigned long long right, int add) {
  asm volatile("{ .reg .pred add; setp.ne.b32 add, %66, 0;\n"
               "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 " SIXTY_FOUR_OPERANDS
               ", %64, %65, add, 1, 1, 0, 0; }"
               : SIXTY_FOUR("+f", sums) : "l"(left), "l"(right), "r"(add));
}

// Keeps the compiler from moving other uses of the sums across this point.
__device__ inline void pin(int (&sums)[64]) { asm volatile("" : SIXTY_FOUR("+r", sums)::"memory"); }
__device__ inline void pin(float (&sums)[64]) { asm volatile("" : SIXTY_FOUR("+f", sums)::"memory"); }

__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int STILL_RUNNING>
__device__ inline void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(STILL_RUNNING) : "memory");
}
