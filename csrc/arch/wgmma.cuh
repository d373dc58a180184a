// wgmma, Hopper's asynchronous warpgroup product: accumulators[64 x N] += A[64 x K] * B[K x N].
//
// Each of the four warps holds 16 rows of A and of the accumulators in registers, laid out as for
// mma.sync. B is in shared memory, K-major. K is 16 for Half and Bfloat16, and 32 for E4m3 and
// int8_t. No operand may be touched until the wgmma_wait that covers it.
#pragma once

#include "arch/memory.cuh"
#include "arch/operand_types.cuh"

namespace mixgemm::arch {

// The matrix descriptor of a panel: N rows of 128 bytes of K, with the 128-byte swizzle, at a
// multiple of 1,024 bytes. Adding i to the descriptor advances along K by 16 i bytes.
__device__ inline uint64_t panel_descriptor(const void* panel) {
  constexpr uint64_t kSwizzle128 = 1ull << 62, kEightRows = (1024ull / 16) << 32, kUnit = 1 << 16;
  return kSwizzle128 | kEightRows | kUnit | (shared_address(panel) & 0x3ffff) / 16;
}

// Required between writing an A fragment or an accumulator and the wgmma that uses it.
__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until at most the latest `Pending` committed groups are still running.
template <int Pending>
__device__ inline void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from moving work on these registers across a fence or a wait.
template <class T>
__device__ inline void pin(Vector<T, 4>& v) {
  if constexpr (kScalarOf<T> == Scalar::kFloat32)
    asm volatile("" : "+f"(v[0]), "+f"(v[1]), "+f"(v[2]), "+f"(v[3]));
  else
    asm volatile("" : "+r"(v[0]), "+r"(v[1]), "+r"(v[2]), "+r"(v[3]));
}

template <class T, int N>
__device__ inline void pin(T (&items)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) pin(items[i]);
}

// setmaxnreg: a whole warpgroup returns registers to its block's pool, or waits to take more.
template <int Registers>
__device__ inline void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
__device__ inline void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

// A named barrier, 1 to 15, among whole warps that have `threads` threads in all.
__device__ inline void sync_threads(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// The same barrier, which also tells whether the condition holds in all of those threads.
__device__ inline bool sync_threads_and(int barrier, int threads, bool condition) {
  uint32_t all;
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %3, 0; bar.red.and.pred p, %1, %2, p; selp.u32 %0, 1, 0, p;}"
      : "=r"(all)
      : "r"(barrier), "r"(threads), "r"(condition ? 1 : 0)
      : "memory");
  return all;
}

// Inline PTX must spell out every accumulator, so each width extends the lists of the one before.
// clang-format off
#define MIXGEMM_ONE(C, i) C(d[i][0]), C(d[i][1]), C(d[i][2]), C(d[i][3])
#define MIXGEMM_TWO(C, i) MIXGEMM_ONE(C, i), MIXGEMM_ONE(C, i + 1)

#define MIXGEMM_REGS_8 "%0, %1, %2, %3"
#define MIXGEMM_REGS_16 MIXGEMM_REGS_8 ", %4, %5, %6, %7"
#define MIXGEMM_REGS_24 MIXGEMM_REGS_16 ", %8, %9, %10, %11"
#define MIXGEMM_REGS_32 MIXGEMM_REGS_24 ", %12, %13, %14, %15"
#define MIXGEMM_REGS_48 MIXGEMM_REGS_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define MIXGEMM_REGS_64 MIXGEMM_REGS_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define MIXGEMM_REGS_80 MIXGEMM_REGS_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define MIXGEMM_REGS_96 MIXGEMM_REGS_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define MIXGEMM_REGS_112 MIXGEMM_REGS_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define MIXGEMM_REGS_128 MIXGEMM_REGS_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define MIXGEMM_REGS_144 MIXGEMM_REGS_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define MIXGEMM_REGS_160 MIXGEMM_REGS_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define MIXGEMM_REGS_176 MIXGEMM_REGS_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define MIXGEMM_REGS_192 MIXGEMM_REGS_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define MIXGEMM_REGS_224 MIXGEMM_REGS_192 ", %96, %97, %98, %99, %100, %101, %102, %103" \
  ", %104, %105, %106, %107, %108, %109, %110, %111"
#define MIXGEMM_REGS_256 MIXGEMM_REGS_224 ", %112, %113, %114, %115, %116, %117, %118, %119" \
  ", %120, %121, %122, %123, %124, %125, %126, %127"

#define MIXGEMM_TILES_8(C) MIXGEMM_ONE(C, 0)
#define MIXGEMM_TILES_16(C) MIXGEMM_TWO(C, 0)
#define MIXGEMM_TILES_24(C) MIXGEMM_TILES_16(C), MIXGEMM_ONE(C, 2)
#define MIXGEMM_TILES_32(C) MIXGEMM_TILES_16(C), MIXGEMM_TWO(C, 2)
#define MIXGEMM_TILES_48(C) MIXGEMM_TILES_32(C), MIXGEMM_TWO(C, 4)
#define MIXGEMM_TILES_64(C) MIXGEMM_TILES_48(C), MIXGEMM_TWO(C, 6)
#define MIXGEMM_TILES_80(C) MIXGEMM_TILES_64(C), MIXGEMM_TWO(C, 8)
#define MIXGEMM_TILES_96(C) MIXGEMM_TILES_80(C), MIXGEMM_TWO(C, 10)
#define MIXGEMM_TILES_112(C) MIXGEMM_TILES_96(C), MIXGEMM_TWO(C, 12)
#define MIXGEMM_TILES_128(C) MIXGEMM_TILES_112(C), MIXGEMM_TWO(C, 14)
#define MIXGEMM_TILES_144(C) MIXGEMM_TILES_128(C), MIXGEMM_TWO(C, 16)
#define MIXGEMM_TILES_160(C) MIXGEMM_TILES_144(C), MIXGEMM_TWO(C, 18)
#define MIXGEMM_TILES_176(C) MIXGEMM_TILES_160(C), MIXGEMM_TWO(C, 20)
#define MIXGEMM_TILES_192(C) MIXGEMM_TILES_176(C), MIXGEMM_TWO(C, 22)
#define MIXGEMM_TILES_224(C) MIXGEMM_TILES_192(C), MIXGEMM_TWO(C, 24), MIXGEMM_TWO(C, 26)
#define MIXGEMM_TILES_256(C) MIXGEMM_TILES_224(C), MIXGEMM_TWO(C, 28), MIXGEMM_TWO(C, 30)

#define MIXGEMM_ISSUE(N, TYPES, C, OPERANDS, ADD, SIGNS)                                     \
  asm volatile("{.reg .pred add; setp.ne.b32 add, " ADD ", 0;"                               \
               " wgmma.mma_async.sync.aligned.m64n" #N TYPES " {" MIXGEMM_REGS_##N "}, "     \
               OPERANDS ", add" SIGNS ";}"                                                   \
               : MIXGEMM_TILES_##N(C)                                                        \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(add ? 1 : 0))

// `d` is the accumulators, which are overwritten unless `add`. With E4m3, the tensor cores keep
// fewer bits of them than float32 has, so a long sum should be moved to other registers in parts.
#define MIXGEMM_WGMMA(N, OPERANDS, ADD)                                                      \
  template <class T, class Accumulator>                                                      \
  __device__ inline void wgmma(Accumulator (&d)[N / 8], const Word4& a, uint64_t b,          \
                               bool add) {                                                   \
    check_wgmma_types<T, Accumulator>();                                                     \
    if constexpr (kIsSame<T, Half>)                                                          \
      MIXGEMM_ISSUE(N, "k16.f32.f16.f16", "+f", OPERANDS, ADD, ", 1, 1, 0");                 \
    else if constexpr (kIsSame<T, Bfloat16>)                                                 \
      MIXGEMM_ISSUE(N, "k16.f32.bf16.bf16", "+f", OPERANDS, ADD, ", 1, 1, 0");               \
    else if constexpr (kIsSame<T, E4m3>)                                                     \
      MIXGEMM_ISSUE(N, "k32.f32.e4m3.e4m3", "+f", OPERANDS, ADD, ", 1, 1");                  \
    else if constexpr (kIsSame<T, int8_t>)                                                   \
      MIXGEMM_ISSUE(N, "k32.s32.s8.s8", "+r", OPERANDS, ADD, "");                            \
  }

MIXGEMM_WGMMA(8, "{%4, %5, %6, %7}, %8", "%9")
MIXGEMM_WGMMA(16, "{%8, %9, %10, %11}, %12", "%13")
MIXGEMM_WGMMA(24, "{%12, %13, %14, %15}, %16", "%17")
MIXGEMM_WGMMA(32, "{%16, %17, %18, %19}, %20", "%21")
MIXGEMM_WGMMA(48, "{%24, %25, %26, %27}, %28", "%29")
MIXGEMM_WGMMA(64, "{%32, %33, %34, %35}, %36", "%37")
MIXGEMM_WGMMA(80, "{%40, %41, %42, %43}, %44", "%45")
MIXGEMM_WGMMA(96, "{%48, %49, %50, %51}, %52", "%53")
MIXGEMM_WGMMA(112, "{%56, %57, %58, %59}, %60", "%61")
MIXGEMM_WGMMA(128, "{%64, %65, %66, %67}, %68", "%69")
MIXGEMM_WGMMA(144, "{%72, %73, %74, %75}, %76", "%77")
MIXGEMM_WGMMA(160, "{%80, %81, %82, %83}, %84", "%85")
MIXGEMM_WGMMA(176, "{%88, %89, %90, %91}, %92", "%93")
MIXGEMM_WGMMA(192, "{%96, %97, %98, %99}, %100", "%101")
MIXGEMM_WGMMA(224, "{%112, %113, %114, %115}, %116", "%117")
MIXGEMM_WGMMA(256, "{%128, %129, %130, %131}, %132", "%133")
// clang-format on

}  // namespace mixgemm::arch
