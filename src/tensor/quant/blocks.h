// Scalar dequantisation of every stored type: the specification for all backends.
#pragma once

#include <span>

#include "tensor/type.h"

namespace silt {

// Every block quantisation format is a case of this one:
//   element i = scale * group_scales[i / 16] * codes[i] - minimum * group_minimums[i / 16]
// A block of 32 elements uses the first two groups. Only Q2_K, Q3_K and Q6_K differ within a pair of groups.
struct Block {
  float scale;    // exact in F16
  float minimum;  // 0 in the symmetric formats
  std::array<int8_t, 16> group_scales;
  std::array<int8_t, 16> group_minimums;
  std::array<int8_t, 256> codes;
};

// The non-linear codebook of IQ4_NL and IQ4_XS.
inline constexpr std::array<int8_t, 16> iq4_levels{-127, -104, -83, -65, -49, -35, -22, -10,
                                                   1,    13,   25,  38,  53,  69,  89,  113};

// IQ3_S's codebook: each entry holds four odd magnitudes from 1 to 15, a byte each, the first in the lowest.
const std::array<uint32_t, 512>& iq3_grid();

// `type` is a quantised type.
void unpack_block(Type type, const std::byte* bytes, Block& block);

// Fills `values`, a whole number of blocks.
void dequantize(Type type, const std::byte* bytes, std::span<float> values);

}  // namespace silt
