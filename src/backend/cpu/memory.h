// Memory from mmap: aligned, resident only once it is touched, and in huge pages where possible.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

namespace silt::cpu {

using Memory = std::shared_ptr<std::byte>;

// `purpose` goes into the error if there is not enough.
Memory allocate_memory(size_t bytes, std::string_view purpose);

// A bump allocator, so that small allocations share huge pages. A slab is freed with its last allocation.
class Slabs {
 public:
  Memory allocate(size_t bytes, std::string_view purpose);

 private:
  std::weak_ptr<std::byte> slab_;
  size_t free_ = 0;
};

// An op's temporary memory. It only grows, and keeps no content from one call to the next.
class Scratch {
 public:
  template <class Element = float>
  Element* get(int64_t count) {
    reserve(static_cast<size_t>(count) * sizeof(Element));
    return reinterpret_cast<Element*>(memory_.get());
  }

 private:
  void reserve(size_t bytes);

  Memory memory_;
  size_t size_ = 0;
};

}  // namespace silt::cpu
