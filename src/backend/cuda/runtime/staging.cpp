#include "backend/cuda/runtime/staging.h"

#include <algorithm>
#include <cstring>

#include "base/system.h"

namespace silt::cuda {
namespace {

constexpr size_t slot_bytes = size_t{16} << 20U;
constexpr size_t task_bytes = size_t{1} << 20U;
constexpr int max_readers = 8;

}  // namespace

Staging::Staging(Device& device) : device_(device), readers_(std::min(usable_cores(), max_readers)) {
  for (Slot& slot : slots_) {
    slot.memory = allocate_pinned<std::byte>(slot_bytes);
    slot.sent = make_event();
  }
}

void Staging::upload(std::byte* to, std::span<const std::byte> from) {
  for (size_t done = 0; done < from.size(); done += slot_bytes) {
    const Slot& slot = slots_[next_slot_++ % slots_.size()];
    const size_t bytes = std::min(slot_bytes, from.size() - done);
    check(cudaEventSynchronize(slot.sent.get()), "copy to the GPU");
    readers_.run(static_cast<int>(ceil_div(bytes, task_bytes)), [&](int task, int /*thread*/) {
      const size_t start = task * task_bytes;
      std::memcpy(slot.memory.get() + start, from.data() + done + start, std::min(task_bytes, bytes - start));
    });
    device_.upload(to + done, slot.memory.get(), bytes);
    check(cudaEventRecord(slot.sent.get(), device_.stream()), "copy to the GPU");
  }
}

}  // namespace silt::cuda
