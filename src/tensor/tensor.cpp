#include "tensor/tensor.h"

#include <utility>

#include "tensor/quant/blocks.h"

namespace silt {

int64_t HostTensor::elements() const {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

std::vector<float> HostTensor::to_floats() const {
  std::vector<float> values(static_cast<size_t>(elements()));
  dequantize(type, without_gaps().bytes.data(), values);
  return values;
}

HostTensor HostTensor::without_gaps() const {
  if (row_gap == 0) return *this;
  std::vector<std::byte> joined;
  joined.reserve(rows() * row_bytes());
  for (int64_t index = 0; index < rows(); ++index) joined.insert(joined.end(), row(index), row(index) + row_bytes());
  evict(bytes);
  return make_tensor(name, type, shape, std::move(joined));
}

HostTensor make_tensor(std::string name, Type type, std::vector<int64_t> shape, std::vector<std::byte> bytes) {
  auto memory = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
  return {.name = std::move(name), .type = type, .shape = std::move(shape), .bytes = *memory, .memory = memory};
}

HostTensor make_tensor(std::string name, std::vector<int64_t> shape, std::span<const float> values) {
  const auto bytes = std::as_bytes(values);
  return make_tensor(std::move(name), Type::f32, std::move(shape), {bytes.begin(), bytes.end()});
}

}  // namespace silt
