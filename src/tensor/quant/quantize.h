// Packs weights into blocks: the inverse of tensor/quant/blocks.h.
#pragma once

#include <span>

#include "tensor/type.h"

namespace silt {

inline constexpr int small_block_elements = 32;

// The code that stands for zero in Q4_0, Q5_0 and Q8_0; 0 for Q4_1, Q5_1 and AFFINE8, which have an offset instead.
int zero_code(Type type);

// One block of those six types, from 32 unsigned codes: element = scale * (code - zero_code(type)) + offset.
void pack_small_block(Type type, float scale, float offset, const uint8_t* codes, std::byte* out);

// A Q8_0 block with this scale, rounded to F16.
void round_to_q8_block(const float* values, float scale, std::byte* out);

// Rounds to nearest, with the scales that a short search finds best. `type` is F32, Q4_0, Q5_0, Q5_1, Q8_0,
// Q4_K, Q5_K or Q6_K, and `values` is a whole number of its blocks.
void quantize(Type type, std::span<const float> values, std::byte* out);

}  // namespace silt
