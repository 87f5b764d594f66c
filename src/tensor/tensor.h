// A view of a stored tensor in host memory.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "tensor/type.h"

namespace silt {

struct HostTensor {
  std::string name;
  Type type = Type::f32;
  std::vector<int64_t> shape;              // slowest dimension first: a matrix is [out, in]
  std::span<const std::byte> bytes;        // with no promise of alignment
  std::shared_ptr<const MappedFile> file;  // keeps `bytes` alive when they lie in a file
  std::shared_ptr<const void> memory;      // or when they do not
  size_t row_gap = 0;                      // padding bytes after each row. A backend is never given a padded tensor.

  int64_t elements() const;
  int64_t columns() const { return shape.empty() ? 1 : shape.back(); }
  int64_t rows() const { return columns() == 0 ? 0 : elements() / columns(); }
  size_t row_bytes() const { return byte_count(type, columns()); }
  const std::byte* row(int64_t index) const {
    return bytes.data() + static_cast<size_t>(index) * (row_bytes() + row_gap);
  }

  std::vector<float> to_floats() const;
  HostTensor without_gaps() const;  // contiguous; a copy if there is padding

  // A backend that has copied a part of the bytes calls this, so that they are not resident twice.
  void evict(std::span<const std::byte> part) const {
    if (file) file->evict(part);
  }
};

HostTensor make_tensor(std::string name, Type type, std::vector<int64_t> shape, std::vector<std::byte> bytes);
HostTensor make_tensor(std::string name, std::vector<int64_t> shape, std::span<const float> values);

}  // namespace silt
