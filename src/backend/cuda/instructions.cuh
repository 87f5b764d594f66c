// The PTX instructions that kernels use, as functions. A Pair is two F16 numbers, the first in the low half.
#pragma once

#include <cstddef>
#include <cstdint>

namespace silt::cuda {

using Pair = uint32_t;

template <class Element>
__device__ __forceinline__ Element* dynamic_shared() {
  extern __shared__ uint4 memory[];
  return reinterpret_cast<Element*>(memory);
}

// From sm_90 on, lets the next kernel start as soon as there is room for it.
__device__ __forceinline__ void release_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Waits until all earlier kernels have ended. Every kernel calls this, and before it reads only what no kernel of the
// same run writes (weights, the batch, its own layer's state), and writes nothing.
__device__ __forceinline__ void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Starts to bring memory into the L2 cache. The whole warp calls it; address and size are multiples of 16.
__device__ __forceinline__ void warp_prefetch(const void* memory, int bytes) {
#if __CUDA_ARCH__ >= 900
  if (threadIdx.x % 32 == 0 && bytes > 0)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(memory), "r"(bytes));
#else
  for (int at = threadIdx.x % 32 * 64; at < bytes; at += 32 * 64) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(static_cast<const char*>(memory) + at));
  }
#endif
}

__device__ __forceinline__ uint32_t shared_address(const void* shared) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
}

// Starts to copy 16 bytes to shared memory, or to write zeros there without reading.
__device__ __forceinline__ void start_copy(void* shared, const void* global, bool present = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)), "l"(global),
               "r"(present ? 16 : 0)
               : "memory");
}

// Waits for this thread's copies.
__device__ __forceinline__ void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Or, with copies closed into groups, for all but the last few groups.
__device__ __forceinline__ void close_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int pending>
__device__ __forceinline__ void await_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}

// Four 8 x 8 matrices of F16. Lanes 8i to 8i + 7 name the rows of matrix i.
__device__ __forceinline__ void load_matrices(Pair (&m)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(shared_address(row))
               : "memory");
}

__device__ __forceinline__ void load_transposed_matrices(Pair (&m)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(shared_address(row))
               : "memory");
}

// c[16, 8] += a[16, 16] * b[16, 8]. With g = lane / 4 and k = 2 * (lane % 4), a lane holds the pairs that start at
// a[g, k], a[g + 8, k], a[g, k + 8], a[g + 8, k + 8]; at b[k, g], b[k + 8, g]; and at c[g, k], c[g + 8, k].
__device__ __forceinline__ void multiply_add(float (&c)[4], const Pair* a, Pair b0, Pair b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Each of the selector's four low nibbles picks one of the eight bytes; with its top bit set, that byte's sign.
__device__ __forceinline__ uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t picked;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(low), "r"(high), "r"(selector));
  return picked;
}

// Too large a number becomes the largest F16.
__device__ __forceinline__ Pair make_pair(float first, float second) {
  Pair pair;
  asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

__device__ __forceinline__ float widen(uint16_t half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

__device__ __forceinline__ Pair pair_product(Pair a, Pair b) {
  Pair product;
  asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
  return product;
}

__device__ __forceinline__ Pair pair_fma(Pair a, Pair b, Pair c) {
  Pair sum;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(b), "r"(c));
  return sum;
}

__device__ __forceinline__ Pair first_twice(Pair pair) {
  Pair twice;
  asm("{.reg .f16 a, b; mov.b32 {a, b}, %1; mov.b32 %0, {a, a};}" : "=r"(twice) : "r"(pair));
  return twice;
}

__device__ __forceinline__ Pair second_twice(Pair pair) {
  Pair twice;
  asm("{.reg .f16 a, b; mov.b32 {a, b}, %1; mov.b32 %0, {b, b};}" : "=r"(twice) : "r"(pair));
  return twice;
}

__device__ __forceinline__ float fast_exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

}  // namespace silt::cuda
