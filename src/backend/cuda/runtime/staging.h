// Uploads weights through a pinned double buffer. Several threads fill one half while the other is being copied.
#pragma once

#include <array>
#include <span>

#include "backend/cuda/runtime/device.h"
#include "base/thread_pool.h"

namespace silt::cuda {

class Staging {
 public:
  explicit Staging(Device& device);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging() { cudaStreamSynchronize(device_.stream()); }

  void upload(std::byte* to, std::span<const std::byte> from);

 private:
  struct Slot {
    Pinned<std::byte> memory;
    Owned<cudaEvent_t, cudaEventDestroy> sent;
  };

  Device& device_;
  ThreadPool readers_;
  std::array<Slot, 2> slots_;
  size_t next_slot_ = 0;
};

}  // namespace silt::cuda
