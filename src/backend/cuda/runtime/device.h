// One GPU, the stream that all work runs on, and stream-ordered memory allocation.
#pragma once

#include <cuda_runtime.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <unordered_set>

#include "backend/cuda/runtime/integers.h"

namespace silt::cuda {

void check(cudaError_t status, std::string_view action);

template <auto destroy>
struct Destroy {
  template <class Handle>
  void operator()(Handle handle) const {
    destroy(handle);
  }
};

template <class Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<destroy>>;

Owned<cudaEvent_t, cudaEventDestroy> make_event();

// Pinned (page-locked) host memory.
template <class Element>
using Pinned = Owned<Element*, cudaFreeHost>;

template <class Element>
Pinned<Element> allocate_pinned(size_t count) {
  void* memory = nullptr;
  check(cudaMallocHost(&memory, count * sizeof(Element)), "allocate host memory");
  return Pinned<Element>(static_cast<Element*>(memory));
}

class Device;

struct FreeOnStream {
  Device* device = nullptr;
  size_t host_bytes = 0;  // the size, if it is pinned host memory

  void operator()(std::byte* memory) const;
};

// Freed in stream order: work that was submitted before its destruction may still use it.
using Buffer = std::unique_ptr<std::byte, FreeOnStream>;

inline bool is_on_host(const Buffer& buffer) { return buffer.get_deleter().host_bytes > 0; }

inline constexpr int portable_shared_bytes = 99 * 1024;  // the per-block limit on every supported GPU

struct LaunchShape {
  dim3 blocks;
  int threads = 0;
  size_t shared_bytes = 0;
  bool clustered = false;    // the blocks along z form a thread block cluster; from sm_90 on
  bool co_resident = false;  // the blocks wait for each other, so all must be resident at once
};

class Device {
 public:
  // For cuBLAS, kernels that load on first use, captured graphs, and the pool's fragmentation.
  static constexpr size_t reserve_bytes = size_t{288} << 20U;

  explicit Device(size_t memory);  // the cap that the owner keeps to, or 0
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  cudaStream_t stream() const { return stream_; }
  int sm_count() const { return sm_count_; }
  int max_shared_bytes() const { return shared_bytes_ - static_shared_bytes; }  // dynamic, per block
  bool runs_sm_90_code() const { return runs_sm_90_code_; }                     // or later: has PDL and clusters
  bool has_wgmma() const { return has_wgmma_; }
  const std::string& description() const { return description_; }
  bool is_integrated() const { return is_integrated_; }    // it shares the host's memory
  size_t context_bytes() const { return context_bytes_; }  // an estimate
  size_t free_bytes() const;
  size_t peak_bytes() const;

  Buffer allocate(size_t bytes, std::string_view purpose);
  Buffer allocate_on_host(size_t bytes, std::string_view purpose);  // pinned; kernels reach it over the bus
  void upload(void* to, const void* from, size_t bytes);    // `from` may be reused on return, unless it is pinned
  void download(void* to, const void* from, size_t bytes);  // waits
  void wait();

  // Programmatic dependent launch (PDL): the kernel may start before its predecessor ends. See await_inputs().
  template <class... Parameters>
  void launch(void (*kernel)(Parameters...), const LaunchShape& shape, std::type_identity_t<Parameters>... arguments) {
    launch_overlapped(false, kernel, shape, arguments...);
  }

  // Kernels overlap on an SM only if they have the same shared memory carveout. With `max_carveout`, a kernel asks for
  // the largest.
  template <class... Parameters>
  void launch_overlapped(bool max_carveout, void (*kernel)(Parameters...), const LaunchShape& shape,
                         std::type_identity_t<Parameters>... arguments) {
    const cudaLaunchConfig_t config = configure(reinterpret_cast<const void*>(kernel), shape, max_carveout);
    check(cudaLaunchKernelEx(&config, kernel, arguments...), "start a kernel");
  }

 private:
  friend FreeOnStream;

  static constexpr int static_shared_bytes = 5120;  // reserved in the kernels that take all shared memory

  cudaLaunchConfig_t configure(const void* kernel, const LaunchShape& shape, bool max_carveout);
  size_t pool_bytes(cudaMemPoolAttr attribute) const;
  void release_on_host(std::byte* memory, size_t bytes);

  cudaStream_t stream_ = nullptr;
  cudaMemPool_t pool_ = nullptr;
  int sm_count_ = 0;
  std::string description_;
  int shared_bytes_ = 0;
  bool runs_sm_90_code_ = false;
  bool has_wgmma_ = false;
  bool is_shared_ = false;  // other kernels may run concurrently: MPS, or a second Device
  bool is_integrated_ = false;
  size_t context_bytes_ = 0;
  std::multimap<size_t, Pinned<std::byte>> spare_on_host_;  // by size; pinning is slow
  size_t spare_host_bytes_ = 0;
  std::array<cudaLaunchAttribute, 4> attributes_{};
  std::unordered_set<const void*> configured_;
};

inline constexpr int warpgroup_threads = 128;

// An empty kernel, for asking the driver which code it would run. Its blocks can hold a warpgroup only in code that has
// WGMMA, since no attribute tells sm_90a from sm_90.
const void* probe_kernel();

}  // namespace silt::cuda
