#include "backend/cpu/memory.h"

#include <sys/mman.h>

#include <algorithm>

#include "base/error.h"
#include "base/system.h"

namespace silt::cpu {
namespace {

constexpr size_t huge_page = size_t{2} << 20;
constexpr size_t slab_bytes = size_t{128} << 20;

}  // namespace

Memory allocate_memory(size_t bytes, std::string_view purpose) {
  const size_t alignment = bytes >= huge_page ? huge_page : 1;
  const size_t mapped = bytes + alignment;
  void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) {
    fail("not enough memory: {} more is needed for {}", human_bytes(static_cast<double>(bytes)), purpose);
  }
  std::byte* aligned = static_cast<std::byte*>(start) + -reinterpret_cast<uintptr_t>(start) % alignment;
  if (alignment == huge_page) prefer_huge_pages(aligned, bytes);
  return {aligned, [=](std::byte* /*aligned*/) { munmap(start, mapped); }};
}

Memory Slabs::allocate(size_t bytes, std::string_view purpose) {
  bytes = (bytes + 63) / 64 * 64;
  if (bytes > slab_bytes / 8) return allocate_memory(bytes, purpose);
  Memory slab = slab_.lock();
  if (!slab || bytes > free_) {
    slab_ = slab = allocate_memory(slab_bytes, purpose);
    free_ = slab_bytes;
  }
  std::byte* start = slab.get() + (slab_bytes - free_);
  free_ -= bytes;
  return {slab, start};
}

void Scratch::reserve(size_t bytes) {
  if (bytes <= size_) return;
  const size_t size = std::max(bytes, size_ + size_ / 2);
  memory_ = allocate_memory(size, "the work of a batch");
  size_ = size;
}

}  // namespace silt::cpu
