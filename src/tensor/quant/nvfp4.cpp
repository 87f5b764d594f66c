#include "tensor/quant/nvfp4.h"

#include <cstring>
#include <utility>

namespace silt {

HostTensor with_second_scales(const HostTensor& nvfp4, std::span<const float> scales) {
  constexpr size_t size = info(Type::nvfp4).block_bytes;
  std::vector<std::byte> bytes(byte_count(Type::nvfp4_scaled, nvfp4.elements()));
  std::byte* to = bytes.data();
  const int64_t rows = nvfp4.rows();
  for (int64_t row = 0; row < rows; ++row) {
    const float scale = scales[row / (rows / std::ssize(scales))];
    for (const std::byte *block = nvfp4.row(row), *end = block + nvfp4.row_bytes(); block < end; block += size) {
      std::memcpy(to, block, size);
      std::memcpy(to + size, &scale, sizeof scale);
      to += size + sizeof scale;
    }
  }
  nvfp4.evict(nvfp4.bytes);
  return make_tensor(nvfp4.name, Type::nvfp4_scaled, nvfp4.shape, std::move(bytes));
}

}  // namespace silt
