// Memory straight from the system: aligned, resident only once it is touched, and in huge pages where it can be.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

namespace silt::cpu {

using Memory = std::shared_ptr<std::byte>;

// `purpose` goes into the error if there is not enough.
Memory allocate_memory(size_t bytes, std::string_view purpose);

// Lays allocations end to end, so that small ones share huge pages. A slab goes when all that lies in it has gone.
class Slabs {
 public:
  Memory allocate(size_t bytes, std::string_view purpose);

 private:
  std::weak_ptr<std::byte> slab_;
  size_t free_ = 0;
};

// Room that an op uses while it runs. It only grows, and keeps no content from one call to the next.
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
