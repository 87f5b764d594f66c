// Element types and block quantisation formats of stored weights.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace silt {

// The numbers are GGUF's (ggml_type), up to 127. No file has the types above that.
enum class Type : uint8_t {
  f32 = 0,
  f16 = 1,
  q4_0 = 2,
  q4_1 = 3,
  q5_0 = 6,
  q5_1 = 7,
  q8_0 = 8,
  q2_k = 10,
  q3_k = 11,
  q4_k = 12,
  q5_k = 13,
  q6_k = 14,
  iq2_xxs = 16,
  iq2_xs = 17,
  iq3_xxs = 18,
  iq1_s = 19,
  iq4_nl = 20,
  iq3_s = 21,
  iq2_s = 22,
  iq4_xs = 23,
  iq1_m = 29,
  bf16 = 30,
  mxfp4 = 39,
  nvfp4 = 40,
  nvfp4_scaled = 254,  // a block of NVFP4 and its second scale in F32, which is the same throughout a row
  affine8 = 255,       // MLX's 8 bits as blocks of an F16 scale, an F16 bias and 32 unsigned codes
};

struct TypeInfo {
  Type type;
  std::string_view name;
  int block_elements;  // blocks run along a row
  int block_bytes;
};

inline constexpr std::array<TypeInfo, 26> all_types{{
    {Type::f32, "F32", 1, 4},
    {Type::f16, "F16", 1, 2},
    {Type::bf16, "BF16", 1, 2},
    {Type::q4_0, "Q4_0", 32, 18},
    {Type::q4_1, "Q4_1", 32, 20},
    {Type::q5_0, "Q5_0", 32, 22},
    {Type::q5_1, "Q5_1", 32, 24},
    {Type::q8_0, "Q8_0", 32, 34},
    {Type::iq4_nl, "IQ4_NL", 32, 18},
    {Type::q2_k, "Q2_K", 256, 84},
    {Type::q3_k, "Q3_K", 256, 110},
    {Type::q4_k, "Q4_K", 256, 144},
    {Type::q5_k, "Q5_K", 256, 176},
    {Type::q6_k, "Q6_K", 256, 210},
    {Type::iq1_s, "IQ1_S", 256, 50},
    {Type::iq1_m, "IQ1_M", 256, 56},
    {Type::iq2_xxs, "IQ2_XXS", 256, 66},
    {Type::iq2_xs, "IQ2_XS", 256, 74},
    {Type::iq2_s, "IQ2_S", 256, 82},
    {Type::iq3_xxs, "IQ3_XXS", 256, 98},
    {Type::iq3_s, "IQ3_S", 256, 110},
    {Type::iq4_xs, "IQ4_XS", 256, 136},
    {Type::mxfp4, "MXFP4", 32, 17},
    {Type::nvfp4, "NVFP4", 64, 36},
    {Type::nvfp4_scaled, "NVFP4_SCALED", 64, 40},
    {Type::affine8, "AFFINE8", 32, 36},
}};

constexpr const TypeInfo& info(Type type) {
  size_t index = 0;
  while (all_types[index].type != type) ++index;
  return all_types[index];
}

constexpr bool is_of_gguf(Type type) { return static_cast<int>(type) < 128; }
constexpr bool is_packed(Type type) { return info(type).block_elements > 1; }

// `elements` is a whole number of blocks.
constexpr size_t byte_count(Type type, int64_t elements) {
  return static_cast<size_t>(elements / info(type).block_elements * info(type).block_bytes);
}

}  // namespace silt
