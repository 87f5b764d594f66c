// The one description of each block quantisation format, for the host and for CUDA kernels alike. In all of them
//
//   element = scale * sub_scale * level(code) - minimum * sub_minimum
//
// where a group of 16 or 32 elements shares all but the code. The code is an unsigned number. A vector-quantised type
// stores a row of a grid and signs instead: there an element's code is its digit in that row, plus 8 for a sign.
#pragma once

#include "tensor/half.h"
#include "tensor/quant/grids.h"
#include "tensor/type.h"

namespace silt {

using Levels = std::array<int8_t, 16>;

inline constexpr Levels iq4_levels{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
inline constexpr Levels fp4_levels{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};  // twice E2M1
inline constexpr Levels iq3_s_levels{1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15};
inline constexpr Levels iq3_xxs_levels{2, 6, 10, 14, 18, 22, 26, 31, -2, -6, -10, -14, -18, -22, -26, -31};
inline constexpr Levels iq2_levels{8, 25, 43, 0, 0, 0, 0, 0, -8, -25, -43};
inline constexpr Levels iq1_levels{-7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7};  // a trit in eighths; the sign is an offset's

// What a type's codes mean.
struct Coding {
  int group;                       // elements that share a sub-scale
  int zero = 0;                    // a code's level is code - zero,
  const Levels* levels = nullptr;  // unless it is in this table
  Grid grid = {};

  constexpr int level(uint32_t code) const {
    return levels != nullptr ? (*levels)[code] : static_cast<int>(code) - zero;
  }
};

constexpr Coding coding_of(Type type) {
  switch (type) {
    case Type::q4_0:
      return {32, 8};
    case Type::q5_0:
      return {32, 16};
    case Type::q8_0:
      return {32, 128};
    case Type::q2_k:
      return {16};
    case Type::q3_k:
      return {16, 4};
    case Type::q6_k:
      return {16, 32};
    case Type::iq4_nl:
    case Type::iq4_xs:
      return {32, 0, &iq4_levels};
    case Type::mxfp4:
      return {32, 0, &fp4_levels};
    case Type::nvfp4:
    case Type::nvfp4_scaled:
      return {16, 0, &fp4_levels};
    case Type::iq3_s:
      return {32, 0, &iq3_s_levels, iq3_s_grid};
    case Type::iq3_xxs:
      return {32, 0, &iq3_xxs_levels, iq3_xxs_grid};
    case Type::iq2_xxs:
      return {32, 0, &iq2_levels, iq2_xxs_grid};
    case Type::iq2_xs:
      return {16, 0, &iq2_levels, iq2_xs_grid};
    case Type::iq2_s:
      return {16, 0, &iq2_levels, iq2_s_grid};
    case Type::iq1_s:
      return {32, 0, &iq1_levels, iq1_grid};
    case Type::iq1_m:
      return {16, 0, &iq1_levels, iq1_grid};
    default:
      return {32};
  }
}

struct GroupScales {
  float scale = 0;
  float sub_scale = 1;  // an integer, but for FP4
  float minimum = 0;
  int sub_minimum = 0;
};

// A block in its file's layout. `i` is the index of an element in the block.
class StoredBlock {
 public:
  constexpr StoredBlock(Type type, const std::byte* bytes) : type_(type), bytes_(bytes) {}

  constexpr GroupScales scales(int i) const {
    const int g = i / 16;
    const int j = i / 32;
    switch (type_) {
      case Type::q4_1:
      case Type::q5_1:
      case Type::affine8:
        return {half(0), 1, -half(2), 1};
      case Type::q2_k:
        return {half(80), number(nibble(0, 2 * g)), half(82), nibble(0, 2 * g + 1)};
      case Type::q3_k:
        return {half(108), number(field(96 + g % 8, g / 8 * 4, 4) + 16 * field(104 + g % 4, g / 4 * 2, 2) - 32)};
      case Type::q4_k:
      case Type::q5_k:
        return {half(0), number(six_bits(0, j)), half(2), six_bits(1, j)};
      case Type::q6_k:
        return {half(208), number(static_cast<int8_t>(byte(192 + g)))};
      case Type::iq4_xs:
        return {half(0), number(nibble(4, j) + 16 * (u16(2) >> 2 * j & 3) - 32)};
      case Type::iq3_s:
        return {half(0), odd(nibble(106, j))};
      case Type::iq3_xxs:
        return {half(0) / 2, odd(field(69 + 4 * j, 4, 4))};
      case Type::iq2_xxs:
        return {half(0) / 8, odd(field(9 + 8 * j, 4, 4))};
      case Type::iq2_xs:
        return {half(0) / 8, odd(nibble(66, g))};
      case Type::iq2_s:
        return {half(0) / 8, odd(nibble(74, g))};
      case Type::iq1_s:
        return {half(0) / 8, odd(field(35 + 2 * j, 4, 3))};
      case Type::iq1_m:
        return {scattered_half() / 8, odd(u16(48 + g / 4 * 2) >> g % 4 * 3 & 7)};
      case Type::mxfp4:
        return {1, half_e8m0(byte(0))};
      case Type::nvfp4:
        return {1, half_e4m3(byte(g))};
      case Type::nvfp4_scaled:
        return {std::bit_cast<float>(u32(36)), half_e4m3(byte(g))};
      default:
        return {half(0)};
    }
  }

  // Of a type without a grid.
  constexpr uint32_t code(int i) const {
    switch (type_) {
      case Type::q8_0:
        return byte(2 + i) ^ 128;
      case Type::affine8:
        return byte(4 + i);
      case Type::q4_1:
        return plane(4, 4, 16, i);
      case Type::q5_0:
        return plane(6, 4, 16, i) + 16 * bit(2, i);
      case Type::q5_1:
        return plane(8, 4, 16, i) + 16 * bit(4, i);
      case Type::q2_k:
        return plane(16, 2, 32, i);
      case Type::q3_k:
        return plane(32, 2, 32, i) + 4 * plane(0, 1, 32, i);
      case Type::q4_k:
        return plane(16, 4, 32, i);
      case Type::q5_k:
        return plane(48, 4, 32, i) + 16 * plane(16, 1, 32, i);
      case Type::q6_k:
        return plane(0, 4, 64, i) + 16 * plane(128, 2, 32, i);
      case Type::iq4_xs:
        return plane(8, 4, 16, i);
      case Type::mxfp4:
        return plane(1, 4, 16, i);
      case Type::nvfp4:
      case Type::nvfp4_scaled:
        return plane(4, 4, 8, i);
      default:
        return plane(2, 4, 16, i);
    }
  }

  // Of a type with a grid: the row that holds the element.
  constexpr int grid_row(int i) const {
    const int octet = i / 8;
    switch (type_) {
      case Type::iq3_s:
        return byte(2 + i / 4) + 256 * bit(66, i / 4);
      case Type::iq3_xxs:
        return byte(2 + i / 4);
      case Type::iq2_xxs:
        return byte(2 + octet / 4 * 8 + octet % 4);
      case Type::iq2_xs:
        return u16(2 + 2 * octet) & 511;
      case Type::iq2_s:
        return byte(2 + octet) + 256 * field(66 + octet / 4, octet % 4 * 2, 2);
      case Type::iq1_s:
        return byte(2 + octet) + 256 * (u16(34 + octet / 4 * 2) >> octet % 4 * 3 & 7);
      default:
        return byte(octet) + 256 * (nibble(32, octet) & 7);
    }
  }

  // And a bit for each of the eight elements from i / 8 * 8 on.
  constexpr uint32_t signs(int i) const {
    const int octet = i / 8;
    switch (type_) {
      case Type::iq3_s:
        return byte(74 + octet);
      case Type::iq3_xxs:
        return with_even_parity(u32(66 + octet / 4 * 4) >> octet % 4 * 7 & 127);
      case Type::iq2_xxs:
        return with_even_parity(u32(6 + octet / 4 * 8) >> octet % 4 * 7 & 127);
      case Type::iq2_xs:
        return with_even_parity(field(3 + 2 * octet, 1, 7));
      case Type::iq2_s:
        return byte(34 + octet);
      case Type::iq1_s:
        return 255 * field(35 + octet / 4 * 2, 7, 1);
      default:
        return 255 * (nibble(32, octet) >> 3);
    }
  }

 private:
  constexpr int byte(int at) const { return static_cast<int>(bytes_[at]); }
  constexpr int u16(int at) const { return byte(at) | byte(at + 1) << 8; }
  constexpr uint32_t u32(int at) const { return u16(at) | static_cast<uint32_t>(u16(at + 2)) << 16; }
  constexpr float half(int at) const { return from_f16(u16(at)); }
  constexpr int field(int at, int shift, int bits) const { return byte(at) >> shift & ((1 << bits) - 1); }
  constexpr int bit(int at, int index) const { return field(at + index / 8, index % 8, 1); }
  constexpr int nibble(int at, int index) const { return field(at + index / 2, index % 2 * 4, 4); }

  // Successive runs of `run` elements fill successive bit fields of `run` bytes.
  constexpr int plane(int at, int bits, int run, int i) const {
    const int shift = i / run * bits;
    return field(at + shift / 8 * run + i % run, shift % 8, bits);
  }

  // Q4_K's and Q5_K's sub-scale (0) or sub-minimum (1).
  constexpr int six_bits(int which, int j) const {
    return j < 4 ? field(4 + 4 * which + j, 0, 6) : field(8 + j, 4 * which, 4) + 16 * field(4 * which + j, 6, 2);
  }

  // IQ1_M's scale.
  constexpr float scattered_half() const {
    return from_f16(field(49, 4, 4) | field(51, 4, 4) << 4 | field(53, 4, 4) << 8 | field(55, 4, 4) << 12);
  }

  static constexpr float number(int integer) { return static_cast<float>(integer); }
  static constexpr float odd(int index) { return number(2 * index + 1); }

  // FP4's scales are halved, as its levels are doubled. NVFP4's has no sign, and its NaN counts as 0.
  static constexpr float half_e8m0(uint32_t x) { return std::bit_cast<float>(x < 2 ? 0x200000U << x : (x - 1) << 23); }
  static constexpr float half_e4m3(uint32_t x) { return x == 127 ? 0 : 128 * from_f16((x & 127) << 7); }

  static constexpr uint32_t with_even_parity(uint32_t seven) {
    return seven | (0x6996U >> ((seven ^ seven >> 4) & 15) & 1) << 7;
  }

  Type type_;
  const std::byte* bytes_;
};

}  // namespace silt
