// Dequantises a lane's part of a packed block to F16. runtime/weights.h describes the layout, and repack.cu writes it.
#pragma once

#include <type_traits>

#include "backend/cuda/runtime/math.cuh"
#include "backend/cuda/runtime/weights.h"

namespace silt::cuda {

inline constexpr int packed_block_groups = 4;

// Pair p of a group lies in the lane's row p % 2, at column 2 * (p / 2). Four pairs are one A fragment.
inline constexpr int group_pairs = 16;

// Stored scales are multiplied by 2^24, to undo the codes' exponent; stored offsets by 2^10, to stay normal numbers.
inline constexpr float scale_gain = 0x1p24F;
inline constexpr float offset_gain = 0x1p10F;

__device__ constexpr Half2 power_of_two(int exponent) { return (15 + exponent) * 0x04000400U; }

// Calls the function with the codes as a compile-time constant.
template <class Function>
__device__ __forceinline__ void with_codes(Codes codes, Function function) {
  switch (codes) {
    case Codes::bits4:
      return function(std::integral_constant<Codes, Codes::bits4>{});
    case Codes::levels4:
      return function(std::integral_constant<Codes, Codes::levels4>{});
    case Codes::bits5:
      return function(std::integral_constant<Codes, Codes::bits5>{});
    case Codes::bits6:
      return function(std::integral_constant<Codes, Codes::bits6>{});
    case Codes::bits8:
      return function(std::integral_constant<Codes, Codes::bits8>{});
    case Codes::halves:
      return function(std::integral_constant<Codes, Codes::halves>{});
  }
}

// Like with_codes(), but also passes a copy of the matrix whose scale layout is a compile-time constant if it is that
// of a K-quant, as in most files. That saves an eighth of the instructions for a packed block.
template <class Function>
__device__ __forceinline__ void with_layout(Matrix matrix, Function function) {
  with_codes(matrix.codes, [&](auto codes) {
    constexpr bool signs = codes.value == Codes::levels4 || codes.value == Codes::bits6;
    constexpr Scales usual = signs ? Scales::signed_bytes : Scales::byte_pairs;
    if (codes.value == Codes::bits6 || (code_bits(codes.value) < 8 && matrix.scales == usual)) {
      matrix.scales = usual;
      matrix.packed_block_bytes = code_bits(codes.value) * plane_bytes + scale_bytes(usual);
      return function(codes, matrix);
    }
    function(codes, matrix);
  });
}

static __constant__ uint32_t minus_one = ~0U;  // opaque to the compiler

// ~bits as an integer multiply-add, because the ALU pipe is busier than the FMA pipe.
__device__ __forceinline__ uint32_t inverted(uint32_t bits) { return bits * minus_one + minus_one; }

// Four IQ4 levels plus 128, a byte each, for the four low nibbles. A nibble meant for the other table picks a sign: 0.
__device__ __forceinline__ uint32_t look_up_levels(uint32_t nibbles) {
  return 0x80808080U + byte_permute(0x35455971U, 0x010d1926U, inverted(nibbles)) -
         byte_permute(0x4153687fU, 0x0a162331U, nibbles);
}

// Wide codes are read in several pieces, to fit the registers.
__host__ __device__ constexpr int packed_block_pieces(Codes codes) {
  return code_bits(codes) < 8 ? 1 : code_bits(codes) / 4;
}
__host__ __device__ constexpr int piece_groups(Codes codes) { return packed_block_groups / packed_block_pieces(codes); }
__host__ __device__ constexpr int piece_planes(Codes codes) { return code_bits(codes) < 8 ? code_bits(codes) : 4; }

template <Codes codes>
class Dequantizer {
 public:
  static constexpr int bits = code_bits(codes);

  __device__ __forceinline__ void load_scales(const Matrix& matrix, const std::byte* scales) {
    if constexpr (codes != Codes::halves) {
      const int second = matrix.scales == Scales::halves       ? lane_index()
                         : matrix.scales == Scales::half_pairs ? 32 + lane_index()
                                                               : 32 + lane_index() / 4;
      first_ = reinterpret_cast<const uint2*>(scales)[lane_index()];
      second_ = reinterpret_cast<const uint2*>(scales)[second];
    }
  }

  __device__ __forceinline__ void load_piece(const std::byte* planes) {
#pragma unroll
    for (int plane = 0; plane < piece_planes(codes); ++plane) {
      const uint4 v = reinterpret_cast<const uint4*>(planes + plane * plane_bytes)[lane_index()];
      words_[4 * plane] = v.x;
      words_[4 * plane + 1] = v.y;
      words_[4 * plane + 2] = v.z;
      words_[4 * plane + 3] = v.w;
    }
  }

  // Groups are taken in order, with constant indices, each after its piece was loaded.
  __device__ __forceinline__ void decode(const Matrix& matrix, int group, Half2 (&weights)[group_pairs]) {
    if (group == 0) expand_scales(matrix);
    const uint32_t* words = words_ + group % piece_groups(codes) * bits;
#pragma unroll
    for (int p = 0; p < group_pairs; ++p) {
      if constexpr (codes == Codes::halves) {
        weights[p] = words[p];
      } else {
        const Half2 affine = affines_[p % 2][group];
        const Half2 scale =
            shift(p) == 0 ? broadcast_low(affine) : half2_mul(broadcast_low(affine), power_of_two(-shift(p)));
        weights[p] = half2_fma(code_pair(words, p), scale, broadcast_high(affine));
      }
    }
  }

 private:
  // By how many bits code_pair() leaves a pair shifted up.
  static __device__ constexpr int shift(int p) {
    return codes == Codes::bits4 ? 4 * (p % 2) : codes == Codes::bits5 && p % 3 == 1 ? 5 : 0;
  }

  static __device__ __forceinline__ Half2 code_pair(const uint32_t* words, int p) {
    if constexpr (codes == Codes::bits4) {
      return words[p / 4] >> 8 * (p / 2 % 2) & 0x000f000fU << shift(p);
    } else if constexpr (codes == Codes::levels4) {
      const int half = 16 * (p / 2 % 2);
      return byte_pair(look_up_levels(words[p / 4] >> half), p % 2);
    } else if constexpr (codes == Codes::bits5) {
      if (p < 15) return words[p / 3] >> (p % 3 == 2 ? 10 : 0) & 0x001f001fU << shift(p);
      Half2 spare = 0;
#pragma unroll
      for (int bit = 0; bit < 5; ++bit) spare |= words[bit] >> (15 - bit) & 0x00010001U << bit;
      return spare;
    } else if constexpr (codes == Codes::bits6) {
      const uint32_t* three = words + 3 * (p / 8);
      if (p % 8 < 6) return three[p % 8 / 2] >> 8 * (p % 2) & 0x003f003fU;
      return byte_pair((three[0] >> 6 & 0x03030303U) | (three[1] >> 4 & 0x0c0c0c0cU) | (three[2] >> 2 & 0x30303030U),
                       p % 2);
    } else {
      return byte_pair(words[p / 2], p % 2);
    }
  }

  static __device__ __forceinline__ Half2 byte_pair(uint32_t word, int odd) {
    return byte_permute(word, 0, odd == 0 ? 0x4240 : 0x4341);
  }

  __device__ __forceinline__ void expand_scales(const Matrix& matrix) {
    if constexpr (codes != Codes::halves) {
      if (codes != Codes::levels4 && bits <= 5 && matrix.scales == Scales::byte_pairs) {
        fill_affines([](uint32_t word, Half2 factors, int group) {
          return integer_affine(byte_permute(word, bias_bytes, group < 2 ? 0x4140 : 0x4342), plain_bias, factors);
        });
      } else if (bits != 8 && matrix.scales == Scales::signed_bytes) {
        fill_affines([](uint32_t word, Half2 factors, int group) {
          const int own = codes == Codes::levels4 ? group & 2 : group;  // theirs change every 32 columns
          return integer_affine(byte_permute(word, bias_bytes, 0x4040 + 0x0101 * own), signed_bias, factors);
        });
      } else if (codes == Codes::bits4 && matrix.scales == Scales::nibble_pairs) {
        fill_affines([](uint32_t word, Half2 factors, int group) {
          const uint32_t both = byte_permute(word, word >> 4, 0x0400 + 0x0101 * group);
          return integer_affine((both & 0x000f000fU) | 0x64006400U, plain_bias, factors);
        });
      } else {
        // For Scales::halves both words are the scales, and the offset is the scale times -zero / 2^24.
        const Half2 gains = 0x3c00U | (matrix.scales == Scales::halves ? 0x8000U | matrix.zero : 0x1400U) << 16;
        fill_affines([=](uint32_t word, uint32_t offsets, int group) {
          return half2_mul(byte_permute(word, offsets, group < 2 ? 0x5410 : 0x7632), gains);
        });
      }
    }
  }

  template <class MakeAffine>
  __device__ __forceinline__ void fill_affines(MakeAffine affine) {
#pragma unroll
    for (int group = 0; group < packed_block_groups; ++group) {
      affines_[0][group] = affine(first_.x, second_.x, group);
      affines_[1][group] = affine(first_.y, second_.y, group);
    }
  }

  // A byte under 0x64 is the F16 number 1024 + byte. This takes the bias away, and the gain from the second number.
  static constexpr uint32_t bias_bytes = 0x64646464U;
  static constexpr Half2 plain_bias = 0xbc00e400U;   // -1024, -1
  static constexpr Half2 signed_bias = 0xbc80e480U;  // -1152, -1.125

  static __device__ __forceinline__ Half2 integer_affine(Half2 biased, Half2 bias, Half2 factors) {
    return half2_mul(half2_fma(biased, 0x14003c00U, bias), factors);
  }

  uint32_t words_[4 * piece_planes(codes)];
  uint2 first_;
  uint2 second_;
  Half2 affines_[2][packed_block_groups];  // the scale and the offset, by row
};

// Dequantises a packed block that is fully in memory, shared or global.
template <Codes codes>
class DirectDequantizer {
 public:
  // Starts the reads.
  __device__ __forceinline__ void open(const Matrix& matrix, const std::byte* packed_block) {
    packed_block_ = packed_block;
    reader_.load_scales(matrix, packed_block + code_bits(codes) * plane_bytes);
    reader_.load_piece(packed_block);
  }

  // Groups are taken in order, with constant indices.
  __device__ __forceinline__ void decode(const Matrix& matrix, int group, Half2 (&weights)[group_pairs]) {
    reader_.decode(matrix, group, weights);
    if (const int next = group + 1; next < packed_block_groups && next % piece_groups(codes) == 0) {
      reader_.load_piece(packed_block_ + next / piece_groups(codes) * piece_planes(codes) * plane_bytes);
    }
  }

 private:
  const std::byte* packed_block_;
  Dequantizer<codes> reader_;
};

}  // namespace silt::cuda
