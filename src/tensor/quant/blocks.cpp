#include "tensor/quant/blocks.h"

#include <cstring>
#include <utility>

#include "tensor/quant/stored_block.h"

namespace silt {
namespace {

// Flattened, so that the type's cases are chosen at compile time.
template <Type type>
[[gnu::flatten]] void unpack_as(const std::byte* __restrict bytes, Block& block) {
  constexpr Coding coding = coding_of(type);
  constexpr int elements = info(type).block_elements;
  constexpr int centre = type == Type::affine8 ? 128 : 0;  // which brings its codes into a signed byte
  const StoredBlock stored(type, bytes);
  const GroupScales first = stored.scales(0);
  block.scale = first.scale;
  block.minimum = centre == 0 ? first.minimum : first.minimum - centre * first.scale;
  for (int group = 0; group < elements / 16; ++group) {
    const GroupScales scales = stored.scales(16 * group);
    block.group_scales[group] = scales.sub_scale;
    block.group_minimums[group] = static_cast<int8_t>(scales.sub_minimum);
    for (int within = 0; within < 16; ++within) {  // in runs of 16 the planes' indices are linear, so this vectorises
      const int i = 16 * group + within;
      uint32_t code = 0;
      if constexpr (constexpr Grid grid = coding.grid; grid.rows > 0) {
        code = grid.digit(grid_rows[grid.first + stored.grid_row(i)], i % grid.width);
        code += 8 * (stored.signs(i) >> i % 8 & 1);
      } else {
        code = stored.code(i);
      }
      block.codes[i] = static_cast<int8_t>(coding.level(code) - centre);
    }
  }
}

constexpr auto unpackers = []<size_t... index>(std::index_sequence<index...>) {
  std::array<void (*)(const std::byte*, Block&), 256> by_type{};
  ((by_type[static_cast<size_t>(all_types[index].type)] = unpack_as<all_types[index].type>), ...);
  return by_type;
}(std::make_index_sequence<all_types.size()>());

uint16_t bits_at(const std::byte* bytes, size_t index) {
  uint16_t half = 0;
  std::memcpy(&half, bytes + 2 * index, 2);
  return half;
}

}  // namespace

void unpack_block(Type type, const std::byte* bytes, Block& block) {
  unpackers[static_cast<size_t>(type)](bytes, block);
}

void dequantize(Type type, const std::byte* bytes, std::span<float> values) {
  if (values.empty()) return;
  if (type == Type::f32) {
    std::memcpy(values.data(), bytes, values.size_bytes());
  } else if (type == Type::f16) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = from_f16(bits_at(bytes, i));
  } else if (type == Type::bf16) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = from_bf16(bits_at(bytes, i));
  } else {
    const TypeInfo& format = info(type);
    Block block{};
    for (float* out = values.data(); out < values.data() + values.size(); bytes += format.block_bytes) {
      unpack_block(type, bytes, block);
      for (int group = 0; group < format.block_elements / 16; ++group, out += 16) {
        const float scale = block.scale * block.group_scales[group];
        const float minimum = block.minimum * static_cast<float>(block.group_minimums[group]);
        for (int i = 0; i < 16; ++i) out[i] = scale * static_cast<float>(block.codes[16 * group + i]) - minimum;
      }
    }
  }
}

}  // namespace silt
