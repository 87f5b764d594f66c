// One GPU, the stream that all work runs on, and memory whose life is ordered by that stream.
#pragma once

#include <cuda_runtime.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <unordered_set>

namespace silt::cuda {

void check(cudaError_t status, std::string_view action);

template <class Integer>
__host__ __device__ constexpr Integer ceil_div(Integer count, std::type_identity_t<Integer> size) {
  return (count + size - 1) / size;
}

template <class Integer>
__host__ __device__ constexpr Integer round_up(Integer count, std::type_identity_t<Integer> size) {
  return ceil_div(count, size) * size;
}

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

// Host memory that the GPU can reach.
template <class Element>
using Pinned = Owned<Element*, cudaFreeHost>;

template <class Element>
Pinned<Element> allocate_pinned(size_t count) {
  void* memory = nullptr;
  check(cudaMallocHost(&memory, count * sizeof(Element)), "allocate host memory");
  return Pinned<Element>(static_cast<Element*>(memory));
}

struct FreeOnStream {
  cudaStream_t stream = nullptr;

  void operator()(std::byte* memory) const { cudaFreeAsync(memory, stream); }
};

// Work that was submitted before its destruction may go on using it.
using Buffer = std::unique_ptr<std::byte, FreeOnStream>;

inline constexpr int portable_shared_bytes = 99 * 1024;  // what a block may have on every supported GPU

struct LaunchShape {
  dim3 blocks;
  int threads = 0;
  size_t shared_bytes = 0;
  bool clustered = false;    // the blocks along z form a cluster; from sm_90 on
  bool co_resident = false;  // the blocks wait for each other
};

class Device {
 public:
  Device();
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  cudaStream_t stream() const { return stream_; }
  int sm_count() const { return sm_count_; }
  int max_shared_bytes() const { return shared_bytes_ - static_shared_bytes; }  // that a launch may ask for
  bool runs_sm_90_code() const { return runs_sm_90_code_; }  // or later: kernels overlap, and have clusters
  const std::string& description() const { return description_; }
  size_t free_bytes() const;
  size_t peak_bytes() const;

  Buffer allocate(size_t bytes, std::string_view purpose);
  void upload(void* to, const void* from, size_t bytes);    // `from` is free on return, unless it is pinned
  void download(void* to, const void* from, size_t bytes);  // waits
  void wait();

  // The kernel may start before the one ahead of it ends: see await_inputs().
  template <class... Parameters>
  void launch(void (*kernel)(Parameters...), const LaunchShape& shape, std::type_identity_t<Parameters>... arguments) {
    launch_overlapped(false, kernel, shape, arguments...);
  }

  // Kernels share a processor only if they divide its memory alike between shared memory and cache. Those that are
  // started `max_carveout` others all take the most shared memory.
  template <class... Parameters>
  void launch_overlapped(bool max_carveout, void (*kernel)(Parameters...), const LaunchShape& shape,
                         std::type_identity_t<Parameters>... arguments) {
    const cudaLaunchConfig_t config = configure(reinterpret_cast<const void*>(kernel), shape, max_carveout);
    check(cudaLaunchKernelEx(&config, kernel, arguments...), "start a kernel");
  }

 private:
  static constexpr int static_shared_bytes = 4096;  // allowed for, in the kernels that take all there is

  cudaLaunchConfig_t configure(const void* kernel, const LaunchShape& shape, bool max_carveout);
  size_t pool_bytes(cudaMemPoolAttr attribute) const;

  cudaStream_t stream_ = nullptr;
  cudaMemPool_t pool_ = nullptr;
  int sm_count_ = 0;
  std::string description_;
  int shared_bytes_ = 0;
  bool runs_sm_90_code_ = false;
  bool is_shared_ = false;  // with kernels that may run at the same time as ours
  std::array<cudaLaunchAttribute, 4> attributes_{};
  std::unordered_set<const void*> configured_;
};

// Any one of our kernels, for asking the driver which of their builds it would run.
const void* any_kernel();

}  // namespace silt::cuda
