// Wrappers of the PTX instructions that kernels use. A Half2 is two F16 numbers, the first in the low half.
#pragma once

#include <cstddef>
#include <cstdint>

namespace silt::cuda {

using Half2 = uint32_t;

template <class Element>
__device__ __forceinline__ Element* dynamic_shared() {
  extern __shared__ uint4 memory[];
  return reinterpret_cast<Element*>(memory);
}

// threadIdx.x as a volatile read, so that values derived from it are not hoisted out of an outer loop and spilled.
__device__ __forceinline__ uint32_t fresh_thread_index() {
  uint32_t index;
  asm volatile("mov.u32 %0, %tid.x;" : "=r"(index));
  return index;
}

__device__ __forceinline__ uint32_t fresh_lane_index() { return fresh_thread_index() % 32; }

// Makes a value warp-uniform, so that the compiler keeps it instead of recomputing it at each use.
__device__ __forceinline__ uint32_t warp_uniform(uint32_t number) { return __shfl_sync(~0U, number, 0); }

// Programmatic dependent launch (PDL), from sm_90 on: lets the next kernel start as soon as an SM has resources for it.
__device__ __forceinline__ void release_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// PDL: waits until all earlier kernels have completed. Every kernel calls this. Until then it must write nothing, and
// may read only what no kernel of the same run writes: weights, the batch and its own layer's state.
__device__ __forceinline__ void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Prefetches into the L2 cache, from sm_90 on. Address and size are multiples of 16.
__device__ __forceinline__ void prefetch([[maybe_unused]] const void* memory, [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
  if (bytes > 0) asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(memory), "r"(bytes));
#endif
}

// The same by a whole warp, on any GPU.
__device__ __forceinline__ void warp_prefetch(const void* memory, int bytes) {
#if __CUDA_ARCH__ >= 900
  if (threadIdx.x % 32 == 0) prefetch(memory, bytes);
#else
  for (int at = threadIdx.x % 32 * 64; at < bytes; at += 32 * 64) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(static_cast<const char*>(memory) + at));
  }
#endif
}

__device__ __forceinline__ uint32_t shared_address(const void* shared) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
}

template <class Element>
__device__ __forceinline__ Element* shared_at(uint32_t address) {
  std::byte* start = dynamic_shared<std::byte>();
  return reinterpret_cast<Element*>(start + static_cast<int>(address - shared_address(start)));
}

__device__ __forceinline__ float4 load_shared(uint32_t address) {
  float4 v;
  asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];" : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "r"(address));
  return v;
}

// Asynchronously copies 16 bytes to shared memory, or writes zeros there without reading.
__device__ __forceinline__ void cp_async(void* shared, const void* global, bool present = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)), "l"(global),
               "r"(present ? 16 : 0)
               : "memory");
}

// The same for 4 or 8 bytes.
template <int bytes>
__device__ __forceinline__ void cp_async_small(void* shared, const void* global, bool present) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(shared)), "l"(global), "n"(bytes),
               "r"(present ? bytes : 0)
               : "memory");
}

// Waits for this thread's copies.
__device__ __forceinline__ void cp_async_wait_all() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Commits this thread's copies as a group. cp_async_wait() waits for all but the last `pending` groups.
__device__ __forceinline__ void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int pending>
__device__ __forceinline__ void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}

// An mbarrier in shared memory completes a phase after `arrivals` arrivals.
__device__ __forceinline__ void mbarrier_init(uint64_t* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals) : "memory");
}

__device__ __forceinline__ void fence_async_proxy() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

__device__ __forceinline__ void mbarrier_arrive(uint64_t* barrier) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

// Arrives once this thread's copies have landed.
__device__ __forceinline__ void cp_async_arrive(uint64_t* barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(barrier)) : "memory");
}

__device__ constexpr int copy_arrivals([[maybe_unused]] int active_lanes) {
#if __CUDA_ARCH__ >= 900
  return active_lanes;
#else
  return 32;
#endif
}

// Called by a whole warp. Each active lane starts a copy of data that is read only once: a TMA bulk copy from sm_90 on,
// and cp.async before. The lanes share one mbarrier, which gets copy_arrivals() arrivals when all data has landed.
__device__ __forceinline__ void bulk_copy(bool is_active, std::byte* shared, const std::byte* global, int bytes,
                                          uint64_t* barrier) {
#if __CUDA_ARCH__ >= 900
  if (is_active && bytes > 0) {
    asm volatile(
        "{.reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"
        "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], "
        "policy;}" ::"r"(shared_address(shared)),
        "l"(global), "r"(bytes), "r"(shared_address(barrier))
        : "memory");
  }
  if (is_active)
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes)
                 : "memory");
#else
  const uint32_t active = __ballot_sync(~0U, is_active);
  for (uint32_t lanes = active; lanes != 0; lanes &= lanes - 1) {
    const int lane = __ffs(lanes) - 1;
    std::byte* to = shared_at<std::byte>(__shfl_sync(~0U, shared_address(shared), lane));
    const auto* from = reinterpret_cast<const std::byte*>(__shfl_sync(~0U, reinterpret_cast<uint64_t>(global), lane));
    const int size = __shfl_sync(~0U, bytes, lane);
    for (int at = threadIdx.x % 32 * 16; at < size; at += 32 * 16) cp_async(to + at, from + at);
  }
  cp_async_arrive(shared_at<uint64_t>(__shfl_sync(~0U, shared_address(barrier), __ffs(active) - 1)));
#endif
}

// Waits for a phase to complete. The first phase has parity 0.
__device__ __forceinline__ void mbarrier_wait(uint64_t* barrier, int parity) {
  asm volatile(
      "{.reg .pred done; again:"
#if __CUDA_ARCH__ >= 900
      "mbarrier.try_wait.parity.shared.b64 done, [%0], %1;"
#else
      "mbarrier.test_wait.parity.shared.b64 done, [%0], %1;"
#endif
      "@!done bra again;}" ::"r"(shared_address(barrier)),
      "r"(parity)
      : "memory");
}

// The same without waiting.
__device__ __forceinline__ bool mbarrier_test(uint64_t* barrier, int parity) {
  uint32_t completed;
  asm volatile("{.reg .pred done; mbarrier.test_wait.parity.shared.b64 done, [%1], %2; selp.u32 %0, 1, 0, done;}"
               : "=r"(completed)
               : "r"(shared_address(barrier)), "r"(parity)
               : "memory");
  return completed != 0;
}

// Like __syncthreads(), among the `threads` threads that name this barrier.
template <int threads>
__device__ __forceinline__ void named_barrier_sync(int barrier = 1) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(threads) : "memory");
}

// Counts among them without waiting.
template <int threads>
__device__ __forceinline__ void named_barrier_arrive(int barrier) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "n"(threads) : "memory");
}

// Relaxed GPU-scope accesses, coherent between blocks through the L2 cache. They order no other access.
__device__ __forceinline__ void increment_relaxed(uint32_t* counter) {
  asm volatile("red.relaxed.gpu.global.add.u32 [%0], 1;" ::"l"(counter));
}

__device__ __forceinline__ uint32_t load_relaxed(const uint32_t* from) {
  uint32_t word;
  asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(from));
  return word;
}

__device__ __forceinline__ void load_relaxed_if(bool wanted, float& value, const float* from) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; @p ld.relaxed.gpu.global.f32 %0, [%1];}"
               : "+f"(value)
               : "l"(from), "r"(wanted ? 1 : 0));
}

__device__ __forceinline__ void load_relaxed_if(bool wanted, float4& v, const float4* from) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %5, 0; @p ld.relaxed.gpu.global.v4.f32 {%0, %1, %2, %3}, [%4];}"
               : "+f"(v.x), "+f"(v.y), "+f"(v.z), "+f"(v.w)
               : "l"(from), "r"(wanted ? 1 : 0));
}

__device__ __forceinline__ void store_relaxed(float* to, float value) {
  asm volatile("st.relaxed.gpu.global.f32 [%0], %1;" ::"l"(to), "f"(value));
}

__device__ __forceinline__ void store_relaxed(float4* to, float4 v) {
  asm volatile("st.relaxed.gpu.global.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to), "f"(v.x), "f"(v.y), "f"(v.z),
               "f"(v.w));
}

// Thread block clusters. Before sm_90 a cluster is one block, and these four functions use no mbarriers.
// Called by all threads, after the mbarriers for cluster_receive() are initialised for one arrival each.
__device__ __forceinline__ void cluster_arrive() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed;" ::: "memory");
#endif
}

// Called by all threads, before the first cluster_broadcast().
__device__ __forceinline__ void cluster_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.wait;" ::: "memory");
#endif
  __syncthreads();
}

// Writes `value` at the same address in the distributed shared memory of every block of the cluster. Called by a whole
// warp.
template <int blocks>
__device__ __forceinline__ void cluster_broadcast(float* shared, float value, [[maybe_unused]] uint64_t* barrier) {
  if (threadIdx.x % 32 >= blocks) return;
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "{.reg .b32 to, told; mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 told, %1, %2;"
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [to], %3, [told];}" ::"r"(shared_address(shared)),
      "r"(shared_address(barrier)), "r"(threadIdx.x % 32), "r"(__float_as_uint(value))
      : "memory");
#else
  *shared = value;
#endif
}

// Called by all threads. Waits until the block has received `bytes` bytes of broadcasts.
__device__ __forceinline__ void cluster_receive([[maybe_unused]] uint64_t* barrier, [[maybe_unused]] int parity,
                                                [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
  if (threadIdx.x == 0) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes)
                 : "memory");
  }
  mbarrier_wait(barrier, parity);
#else
  __syncthreads();
#endif
}

// Four 8 x 8 matrices of F16. Lanes 8i to 8i + 7 name the rows of matrix i.
__device__ __forceinline__ void ldmatrix(Half2 (&m)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(shared_address(row))
               : "memory");
}

__device__ __forceinline__ void ldmatrix_transposed(Half2 (&m)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(shared_address(row))
               : "memory");
}

// c[16, 8] += a[16, 16] * b[16, 8]. With g = lane / 4 and k = 2 * (lane % 4), a lane holds the pairs that start at
// a[g, k], a[g + 8, k], a[g, k + 8], a[g + 8, k + 8]; at b[k, g], b[k + 8, g]; and at c[g, k], c[g + 8, k].
__device__ __forceinline__ void mma(float (&c)[4], const Half2* a, Half2 b0, Half2 b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Each of the selector's four low nibbles picks one of the eight bytes; with its top bit set, that byte's sign.
__device__ __forceinline__ uint32_t byte_permute(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t picked;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(low), "r"(high), "r"(selector));
  return picked;
}

// The bits of `set` where the mask has ones, and those of `clear` elsewhere. The compiler would spend two instructions.
__device__ __forceinline__ uint32_t select_bits(uint32_t mask, uint32_t set, uint32_t clear) {
  uint32_t selected;
  asm("lop3.b32 %0, %1, %2, %3, 0xe4;" : "=r"(selected) : "r"(set), "r"(clear), "r"(mask));
  return selected;
}

// Saturates to the largest finite F16.
__device__ __forceinline__ Half2 pack_half2(float first, float second) {
  Half2 pair;
  asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

// Rounds four F16 numbers to E4M3, and saturates. From sm_90 on.
__device__ __forceinline__ uint32_t pack_fp8([[maybe_unused]] Half2 low, [[maybe_unused]] Half2 high) {
  uint32_t four = 0;
#if __CUDA_ARCH__ >= 900
  asm("{.reg .b16 a, b; cvt.rn.satfinite.e4m3x2.f16x2 a, %1; cvt.rn.satfinite.e4m3x2.f16x2 b, %2; mov.b32 %0, {a, b};}"
      : "=r"(four)
      : "r"(low), "r"(high));
#endif
  return four;
}

__device__ __forceinline__ float from_half(uint16_t half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

__device__ __forceinline__ Half2 half2_mul(Half2 a, Half2 b) {
  Half2 product;
  asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
  return product;
}

__device__ __forceinline__ Half2 half2_fma(Half2 a, Half2 b, Half2 c) {
  Half2 sum;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(b), "r"(c));
  return sum;
}

__device__ __forceinline__ Half2 broadcast_low(Half2 pair) {
  Half2 both;
  asm("{.reg .f16 a, b; mov.b32 {a, b}, %1; mov.b32 %0, {a, a};}" : "=r"(both) : "r"(pair));
  return both;
}

__device__ __forceinline__ Half2 broadcast_high(Half2 pair) {
  Half2 both;
  asm("{.reg .f16 a, b; mov.b32 {a, b}, %1; mov.b32 %0, {b, b};}" : "=r"(both) : "r"(pair));
  return both;
}

__device__ __forceinline__ float fast_exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

}  // namespace silt::cuda
