#include "formats/float_modules.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "tensor/quant/blocks.h"
#include "tensor/quant/quantize.h"

namespace silt {
namespace {

constexpr int fp8_magnitude = 0x7f;  // also the code of NaN

std::array<float, 256> e4m3_values() {
  std::array<float, 256> values{};
  for (int code = 0; code < fp8_magnitude; ++code) {
    const int exponent = code >> 3;
    values[code] = std::ldexp(static_cast<float>((exponent > 0 ? 8 : 0) + (code & 7)), std::max(exponent, 1) - 10);
    values[code + 128] = -values[code];
  }
  return values;
}

std::vector<int64_t> fp4_shape(const ModuleTensors& module, const RawMatrix& codes, const RawMatrix& scales,
                               int group) {
  module.expect_fit(codes.stored.shape.size() >= 2 && scales.rows == codes.rows &&
                    scales.columns * group == 2 * codes.row_bytes());
  std::vector<int64_t> shape = codes.stored.shape;
  shape.back() = scales.columns * group;
  return shape;
}

// A block has a group's first half in the low nibbles, and its second in the high ones.
template <int group>
void split_nibbles(const std::byte* pairs, std::byte* out) {
  constexpr std::byte low{15};
  for (int i = 0; i < group / 4; ++i) {
    const std::byte first = pairs[i];
    const std::byte second = pairs[i + group / 4];
    out[2 * i] = (first & low) | second << 4;
    out[2 * i + 1] = first >> 4 | (second & ~low);
  }
}

}  // namespace

LazyTensor mxfp4_to_blocks(const ModuleTensors& module, const RawMatrix& codes, const RawMatrix& scales) {
  constexpr int group = 32;
  return module.result(Type::mxfp4, fp4_shape(module, codes, scales, group), [=](int64_t row, std::byte* out) {
    for (int64_t block = 0; block < scales.columns; ++block, out += 1 + group / 2) {
      out[0] = *scales.at(row, block);
      split_nibbles<group>(codes.at(row) + block * group / 2, out + 1);
    }
  });
}

LazyTensor nvfp4_to_blocks(const ModuleTensors& module, const RawMatrix& codes, const RawMatrix& scales,
                           const std::optional<SecondScale>& second) {
  constexpr int group = 16;
  constexpr int groups = 4;  // in a block
  const std::vector<int64_t> shape = fp4_shape(module, codes, scales, group);
  const int64_t factors = second ? second->stored.stored.elements() : 1;
  module.expect_fit(factors == 1 || factors == codes.rows / shape[shape.size() - 2]);
  return module.result(second ? Type::nvfp4_scaled : Type::nvfp4, shape, [=](int64_t row, std::byte* out) {
    float factor = 1;
    if (second) {
      dequantize(second->stored.stored.type, second->stored.at(0, row / (codes.rows / factors)), {&factor, 1});
      factor = second->factor_of(factor);
    }
    for (int64_t first = 0; first < scales.columns; first += groups) {
      out = std::copy_n(scales.at(row, first), groups, out);
      for (int64_t at = first; at < first + groups; ++at, out += group / 2) {
        split_nibbles<group>(codes.at(row) + at * group / 2, out);
      }
      if (!second) continue;
      std::memcpy(out, &factor, sizeof factor);
      out += sizeof factor;
    }
  });
}

LazyTensor fp8_to_blocks(const ModuleTensors& module, const RawMatrix& codes, const std::vector<int64_t>& shape,
                         const ScaleGrid& scales) {
  constexpr int size = small_block_elements;
  if (scales.tile_columns() % size != 0) module.refuse(text("its tiles are no multiple of {} wide", size));
  const std::string name = text("{}: {}", module.file().path.string(), module.name());
  return module.result(Type::q8_0, shape, [=](int64_t row, std::byte* out) {
    static const std::array<float, 256> value_of = e4m3_values();
    constexpr int block_bytes = info(Type::q8_0).block_bytes;
    const std::vector<float> row_scales = scales.row(row);
    const auto* stored = reinterpret_cast<const uint8_t*>(codes.at(row));
    for (int64_t column = 0; column < shape.back(); column += size, out += block_bytes) {
      const float scale = row_scales[column / scales.tile_columns()];
      std::array<float, size> values;
      int largest = 0;
      for (int i = 0; i < size; ++i) {
        values[i] = scale * value_of[stored[column + i]];
        largest = std::max(largest, stored[column + i] & fp8_magnitude);
      }
      if (largest == fp8_magnitude) fail("{} holds values that are not numbers", name);
      const float binade = value_of[std::max(largest & ~7, 8)];  // the largest is 64 to 120 steps
      round_to_q8_block(values.data(), scale * binade / 64, out);
    }
  });
}

std::optional<LazyTensor> with_second_scales(const ModelFile& file, const HostTensor& tensor) {
  if (tensor.type != Type::nvfp4) return std::nullopt;
  const std::string name = tensor.name.substr(0, tensor.name.rfind('.')) + ".scale";
  if (!file.has(name)) return std::nullopt;
  const HostTensor& scales = file.tensor(name);
  if (scales.elements() != 1 && (tensor.shape.size() != 3 || scales.elements() != tensor.shape[0])) {
    fail("{}: {} has {} values, not one or one for each expert", file.path.string(), name, scales.elements());
  }
  return LazyTensor{{.name = tensor.name, .type = Type::nvfp4_scaled, .shape = tensor.shape},
                    {tensor, scales},
                    [tensor, factors = scales.to_floats()](int64_t row, std::byte* out) {
                      constexpr size_t size = info(Type::nvfp4).block_bytes;
                      const float factor = factors[row / (tensor.rows() / std::ssize(factors))];
                      const std::span blocks(tensor.row(row), tensor.row_bytes());
                      for (size_t at = 0; at < blocks.size(); at += size, out += size + sizeof factor) {
                        std::memcpy(out, &blocks[at], size);
                        std::memcpy(out + size, &factor, sizeof factor);
                      }
                    }};
}

}  // namespace silt
