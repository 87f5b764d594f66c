// Scalar dequantisation of every stored type. stored_block.h describes the block formats.
#pragma once

#include <span>

#include "tensor/type.h"

namespace silt {

// An unpacked block: element i = scale * group_scales[i / 16] * codes[i] - minimum * group_minimums[i / 16].
struct Block {
  float scale;
  float minimum;  // 0 in the symmetric formats
  std::array<float, 16> group_scales;
  std::array<int8_t, 16> group_minimums;
  std::array<int8_t, 256> codes;
};

// `type` is a quantised type.
void unpack_block(Type type, const std::byte* bytes, Block& block);

// Fills `values`, a whole number of blocks.
void dequantize(Type type, const std::byte* bytes, std::span<float> values);

}  // namespace silt
