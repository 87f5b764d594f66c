// Dequantises a lane's part of a packed block of a vector-quantised type, like ScalarDequantizer. Rows of the
// grid are looked up in `codebooks`: global_codebooks, or a copy in shared memory.
//
// Scales are odd numbers 2n + 1 times an F16 factor of the row. Both are kept as pairs, of the lane's two rows. After
// the planes of codes comes a pair of factors for each four lanes.
#pragma once

#include "backend/cuda/quant/codebooks.cuh"
#include "backend/cuda/quant/fragment.cuh"

namespace silt::cuda {

// From the low nibble of each half.
__device__ __forceinline__ Half2 odd_scales(uint32_t nibbles, Half2 factors) {
  constexpr Half2 minus_2047 = 0xe7ffe7ffU;
  return half2_mul(half2_fma((nibbles & 0x000f000fU) | power_of_two(10), power_of_two(1), minus_2047), factors);
}

// The row whose index has these words' bytes at `place` as its low and high byte.
__device__ __forceinline__ uint32_t look_up_row(const uint32_t* grid, uint32_t low, uint32_t high, int place) {
  return grid[byte_permute(low, high, 0xcc40 + 0x11 * place)];
}

// IQ3. Word 2 * group + side of the first two planes has the low index bytes of four rows of the grid. Word `group` of
// the third has the signs, two at the top of each half for each of those rows in turn. After the factors come two bytes
// of scales for each lane, and IQ3_S's word of ninth bits.
class QuadDequantizer {
 public:
  __device__ __forceinline__ void load_scales(const Matrix& matrix, const std::byte* scales) {
    factors_ = reinterpret_cast<const Half2*>(scales)[lane_index() / 4];
    nibbles_ = reinterpret_cast<const uint16_t*>(scales + factor_pair_bytes)[lane_index()];
    high_ = matrix.scales == Scales::iq3_s
                ? reinterpret_cast<const uint32_t*>(scales + factor_pair_bytes + 64)[lane_index()]
                : 0;
  }

  __device__ __forceinline__ void load_piece(const std::byte* planes) { load_planes(words_, planes); }

  __device__ __forceinline__ void decode(const Matrix& matrix, int group, Half2 (&weights)[group_pairs],
                                         const uint32_t* codebooks = global_codebooks.rows) const {
    constexpr int firsts[] = {iq3_xxs_grid.first, iq3_s_grid.first};
    const uint32_t* grid = codebooks + (matrix.scales == Scales::iq3_s ? firsts[1] : firsts[0]);
    const Half2 scales = odd_scales(byte_permute(nibbles_, 0, 0x4140) >> group / 2 * 4, factors_);
    const Half2 first_scales = half2_mul(scales, power_of_two(-5));
    const Half2 second_scales = half2_mul(scales, power_of_two(-1));
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int side = i / 4;
      const uint32_t high = high_ >> (2 * group + side) & 0x01010101U;
      const uint32_t row =
          look_up_row(grid, words_[2 * group + side], high, i % 4) | (words_[8 + group] << 2 * i & 0xc000c000U);
      weights[i % 4 * 4 + side] = half2_mul(row & 0x83e083e0U, broadcast(first_scales, side));
      weights[i % 4 * 4 + side + 2] = half2_mul(row << 1 & 0x803e803eU, broadcast(second_scales, side));
    }
  }

 private:
  uint32_t words_[12];
  uint32_t high_;
  uint32_t nibbles_;
  Half2 factors_;
};

// IQ1 and IQ2. A group has four octets, two of each side, whose low index bytes are word `group` of the one plane.
// After the factors come up to three words for each lane, each array by itself, and in IQ2 a plane of signs: bit 4 *
// element
// + octet of word `group`. place_octets() in repack.cu has the words' fields.
//
// IQ2_XXS and IQ2_XS have an even number of negative elements in an octet. Their plane has bits whose cyclic
// differences are the signs (a Gray code), which leaves the lowest nibble of each word free for other data.
class OctetDequantizer {
 public:
  static constexpr int zero = 64;

  __device__ __forceinline__ void load_scales(const Matrix& matrix, const std::byte* scales) {
    const uint32_t bytes = matrix.scale_bytes();
    const uint32_t word_bytes = bytes % plane_bytes - factor_pair_bytes;
    factors_ = reinterpret_cast<const Half2*>(scales)[lane_index() / 4];
    scales += factor_pair_bytes;
#pragma unroll
    for (uint32_t i = 0; i < 3; ++i) {
      extras_[i] = 128 * i < word_bytes ? reinterpret_cast<const uint32_t*>(scales + 128 * i)[lane_index()] : 0;
    }
    if (bytes > plane_bytes) load_planes(signs_, scales + word_bytes);
  }

  __device__ __forceinline__ void load_piece(const std::byte* planes) { load_planes(low_, planes); }

  __device__ __forceinline__ void decode(const Matrix& matrix, int group, Half2 (&weights)[group_pairs],
                                         const uint32_t* codebooks = global_codebooks.rows) {
    if (group == 0) expand(matrix.scales);
    const Half2 scales = odd_scales(nibbles_ >> 4 * group, factors_);
    const Half2 offsets = half2_mul(scales, (0x8000U | zero) * 0x00010001U);
#pragma unroll
    for (int octet = 0; octet < 4; ++octet) {
      const int side = octet / 2;
      const uint32_t signs = octet < 3 ? signs_[group] << (2 - octet) : signs_[group] >> 1;
      const uint32_t codes =
          look_up_row(codebooks + first_row_, low_[group], high_[group], octet) | (signs & 0x44444444U);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint32_t four = byte_permute(levels_.x, levels_.y, codes >> i / 2 * 16);
        weights[octet % 2 * 8 + 2 * i + side] = half2_fma(byte_permute(four, 0, i % 2 == 0 ? 0x4140 : 0x4342),
                                                          broadcast(scales, side), broadcast(offsets, side));
      }
    }
  }

 private:
  static constexpr uint32_t four_levels(const Levels& levels, int first) {
    uint32_t word = 0;
    for (int i = 0; i < 4; ++i) word |= static_cast<uint32_t>(levels[first + i] + zero) << 8 * i;
    return word;
  }

  template <Type type>
  __device__ __forceinline__ void choose_codebook() {
    constexpr int first_row = coding_of(type).grid.first;
    constexpr uint32_t positive = four_levels(*coding_of(type).levels, 0);
    constexpr uint32_t negative = four_levels(*coding_of(type).levels, 8);
    first_row_ = first_row;
    levels_ = {positive, negative};
  }

  // Brings the five types to one form: a byte for the high bits of each index, plain signs, and a scale for each group.
  __device__ __forceinline__ void expand(Scales layout) {
    nibbles_ = extras_[0];
    if (layout == Scales::iq2_xxs) {
      choose_codebook<Type::iq2_xxs>();
      const uint32_t bytes =
          byte_permute(byte_permute(signs_[0], signs_[2], 0x40), byte_permute(signs_[1], signs_[3], 0x40), 0x5410);
      nibbles_ = (bytes & 0x0f0f0f0fU) * 0x11;
      each_group([&](int group) { high_[group] = 0, signs_[group] = differences(signs_[group]); });
    } else if (layout == Scales::iq2_xs) {
      choose_codebook<Type::iq2_xs>();
      each_group([&](int group) {
        high_[group] = (signs_[group] & 15) * 0x00204081U & 0x01010101U;
        signs_[group] = differences(signs_[group]);
      });
    } else if (layout == Scales::iq2_s) {
      choose_codebook<Type::iq2_s>();
      each_group([&](int group) { high_[group] = extras_[1] >> 2 * group & 0x03030303U; });
    } else {
      choose_codebook<Type::iq1_s>();
      const uint32_t rest = layout == Scales::iq1_s ? extras_[0] : extras_[2];
      each_group([&](int group) {
        high_[group] = (extras_[1] >> 2 * group & 0x03030303U) | (rest >> group & 0x01010101U) << 2;
      });
      if (layout == Scales::iq1_s) {
        nibbles_ = (rest >> 4 & 0x07070707U) * 0x11;
        each_group([&](int group) {
          const uint32_t sides = rest >> (group / 2 * 8 + 7) & 0x00010001U;
          signs_[group] = ((sides | sides >> 14) & 5) * 0x33333333U;
        });
      } else {
        each_group([&](int group) { signs_[group] = (rest >> (8 * group + 4) & 15) * 0x11111111U; });
      }
    }
  }

  template <class Visit>
  static __device__ __forceinline__ void each_group(Visit visit) {
#pragma unroll
    for (int group = 0; group < packed_block_groups; ++group) visit(group);
  }

  static __device__ __forceinline__ uint32_t differences(uint32_t bits) { return bits ^ (bits >> 4 | bits << 28); }

  uint32_t low_[packed_block_groups];
  uint32_t high_[packed_block_groups];
  uint32_t signs_[packed_block_groups] = {};
  uint32_t extras_[3];
  uint32_t nibbles_;
  Half2 factors_;
  uint2 levels_;  // plus the zero point, a byte each: four without a sign, and four with
  int first_row_;
};

}  // namespace silt::cuda
