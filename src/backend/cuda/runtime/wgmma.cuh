// Wrappers of Hopper's warpgroup instructions. They exist in code for sm_90a alone.
#pragma once

#include "backend/cuda/runtime/instructions.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

namespace silt::cuda {

// Names a matrix in shared memory, whose rows have 128 bytes and the 128-byte swizzle. Adding 1 moves it on by
// 16 bytes.
__device__ __forceinline__ uint64_t wgmma_descriptor(uint32_t address) {
  constexpr uint64_t swizzle = uint64_t{1} << 62U;
  constexpr uint64_t eight_rows = uint64_t{1024 / 16} << 32U | uint64_t{1024 / 16} << 16U;  // as both strides
  return swizzle | eight_rows | (address / 16 & 0x3fffU);
}

// The same without a swizzle: columns of 16 bytes, each with all of its `rows` rows in a run.
__device__ __forceinline__ uint64_t wgmma_columns_descriptor(uint32_t address, int rows) {
  constexpr uint64_t eight_rows = uint64_t{128 / 16} << 32U;
  return eight_rows | static_cast<uint64_t>(rows) << 16U | (address / 16 & 0x3fffU);
}

#define SILT_FOUR(c, i) "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3])
#define SILT_SIXTEEN(c, i) SILT_FOUR(c, i), SILT_FOUR(c, i + 4), SILT_FOUR(c, i + 8), SILT_FOUR(c, i + 12)

// Starts c[64, 2 * count] = a[64, 16] * b, plus c if it `adds`. Each warp holds 16 rows, in the fragments of mma(), and
// gets the bits that mma() would give. A `transposed` b is 16 rows of 64 columns.
template <bool transposed = false, int count>
__device__ __forceinline__ void wgmma(float (&c)[count], const Half2* a, uint64_t b, bool adds) {
  static_assert(!transposed || count == 32);
  if constexpr (count == 16) {
    asm volatile(
        "{.reg .pred p; setp.ne.u32 p, %21, 0; wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 {%0, %1, %2, "
        "%3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}, {%16, %17, %18, %19}, %20, p, 1, 1, 0;}"
        : SILT_SIXTEEN(c, 0)
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(adds ? 1 : 0));
  } else if constexpr (count == 32) {
    asm volatile(
        "{.reg .pred p; setp.ne.u32 p, %37, 0; wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {%0, %1, %2, "
        "%3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, "
        "%25, %26, %27, %28, %29, %30, %31}, {%32, %33, %34, %35}, %36, p, 1, 1, %38;}"
        : SILT_SIXTEEN(c, 0), SILT_SIXTEEN(c, 16)
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(adds ? 1 : 0), "n"(transposed ? 1 : 0));
  } else if constexpr (count == 40) {
    asm volatile(
        "{.reg .pred p; setp.ne.u32 p, %45, 0; wgmma.mma_async.sync.aligned.m64n80k16.f32.f16.f16 {%0, %1, %2, "
        "%3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, "
        "%25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39}, {%40, %41, %42, %43}, %44, "
        "p, 1, 1, 0;}"
        : SILT_SIXTEEN(c, 0), SILT_SIXTEEN(c, 16), SILT_FOUR(c, 32), SILT_FOUR(c, 36)
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(adds ? 1 : 0));
  } else {
    static_assert(count == 64);
    asm volatile(
        "{.reg .pred p; setp.ne.u32 p, %69, 0; wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {%0, %1, %2, "
        "%3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, "
        "%25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45,"
        " %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, {%64, %65, "
        "%66, %67}, %68, p, 1, 1, 0;}"
        : SILT_SIXTEEN(c, 0), SILT_SIXTEEN(c, 16), SILT_SIXTEEN(c, 32), SILT_SIXTEEN(c, 48)
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(adds ? 1 : 0));
  }
}

// The same for 64 columns, with `a` in shared memory too.
__device__ __forceinline__ void wgmma(float (&c)[32], uint64_t a, uint64_t b, bool adds) {
  asm volatile(
      "{.reg .pred p; setp.ne.u32 p, %34, 0; wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {%0, %1, %2, "
      "%3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, "
      "%25, %26, %27, %28, %29, %30, %31}, %32, %33, p, 1, 1, 0, 0;}"
      : SILT_SIXTEEN(c, 0), SILT_SIXTEEN(c, 16)
      : "l"(a), "l"(b), "r"(adds ? 1 : 0));
}

// The fragments of mma() in a row, as wgmma() takes them.
template <int count>
__device__ __forceinline__ auto& flat(float (&pieces)[count][4]) {
  return reinterpret_cast<float (&)[4 * count]>(pieces);
}

#undef SILT_SIXTEEN
#undef SILT_FOUR

// Comes between writing registers and a wgmma() that reads them.
__device__ __forceinline__ void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

// Commits the started products as a group. wgmma_wait() waits for all but the last `pending` groups.
__device__ __forceinline__ void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int pending>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

// Waits for all products, and keeps the compiler from reading their results any earlier.
template <int count>
__device__ __forceinline__ void wgmma_wait_for(float (&c)[count]) {
  wgmma_wait<0>();
#pragma unroll
  for (float& sum : c) asm volatile("" : "+f"(sum)::"memory");
}

// A warpgroup gives up registers, or takes those that others gave up, so that each of its threads has `count`.
template <int count>
__device__ __forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(count));
}

template <int count>
__device__ __forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(count));
}

// One thread's TMA copy, whose bytes count towards the mbarrier's phase. See mbarrier_expect().
__device__ __forceinline__ void tma_copy(uint32_t shared, const void* global, int bytes, uint64_t* barrier,
                                         uint64_t policy) {
  asm volatile(
      "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::"r"(
          shared),
      "l"(global), "r"(bytes), "r"(shared_address(barrier)), "l"(policy)
      : "memory");
}

// The same into each of the cluster's first `blocks` blocks, at the same addresses.
template <int blocks>
__device__ __forceinline__ void tma_multicast(uint32_t shared, const void* global, int bytes, uint64_t* barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, [%3], "
      "%4;" ::"r"(shared),
      "l"(global), "r"(bytes), "r"(shared_address(barrier)), "h"(uint16_t{(1 << blocks) - 1})
      : "memory");
}

// Arrives at the same mbarrier of any block of the cluster.
__device__ __forceinline__ void mbarrier_arrive_in(int block, uint64_t* barrier) {
  asm volatile(
      "{.reg .b32 at; mapa.shared::cluster.u32 at, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [at];}" ::"r"(
          shared_address(barrier)),
      "r"(block)
      : "memory");
}

// For the L2 cache.
__device__ __forceinline__ uint64_t eviction_policy(bool is_read_once) {
  uint64_t policy;
  if (is_read_once) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
  }
  return policy;
}

// Arrives, and makes the phase also wait for that many bytes.
__device__ __forceinline__ void mbarrier_expect(uint64_t* barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes)
               : "memory");
}

}  // namespace silt::cuda

#endif
