// Dequantises a lane's part of a packed block to F16. runtime/weights.h describes the layout, and repack.cu writes it.
#pragma once

#include <type_traits>

#include "backend/cuda/quant/grid_block.cuh"

namespace silt::cuda {

// Calls the function with the codes as a compile-time constant.
template <class Function>
__device__ __forceinline__ void with_codes(Codes codes, Function function) {
  switch (codes) {
    case Codes::bits2:
      return function(std::integral_constant<Codes, Codes::bits2>{});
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
    case Codes::quads:
      return function(std::integral_constant<Codes, Codes::quads>{});
    case Codes::octets:
      return function(std::integral_constant<Codes, Codes::octets>{});
  }
}

// Calls the function with a copy of the matrix whose scale layout is a compile-time constant, if it is one of these.
template <Codes codes, Scales... constants, class Function>
__device__ __forceinline__ bool with_scales(Matrix matrix, Function function) {
  const auto call = [&](Scales scales) {
    matrix.scales = scales;
    matrix.packed_block_bytes = code_bits(codes) * plane_bytes + scale_bytes(scales);
    function(std::integral_constant<Codes, codes>{}, matrix);
    return true;
  };
  return ((matrix.scales == constants && call(constants)) || ...);
}

// Like with_codes(), but also passes a copy of the matrix whose scale layout is a compile-time constant if it is that
// of a K-quant or an IQ type, as in most files. That saves an eighth of the instructions for a packed block.
template <class Function>
__device__ __forceinline__ void with_layout(Matrix matrix, Function function) {
  with_codes(matrix.codes, [&](auto codes) {
    using enum Scales;
    constexpr Codes kind = codes.value;
    if constexpr (kind == Codes::bits2) {
      with_scales<kind, nibble_pairs, q3_k>(matrix, function);
    } else if constexpr (kind == Codes::bits6) {
      with_scales<kind, signed_bytes>(matrix, function);
    } else if constexpr (kind == Codes::quads) {
      with_scales<kind, iq3_xxs, iq3_s>(matrix, function);
    } else if constexpr (kind == Codes::octets) {
      with_scales<kind, iq2_xxs, iq2_xs, iq2_s, iq1_s, iq1_m>(matrix, function);
    } else if constexpr (code_bits(kind) < 8) {
      constexpr Scales usual = kind == Codes::levels4 ? wide_signed_bytes : byte_pairs;
      if (!with_scales<kind, usual>(matrix, function)) function(codes, matrix);
    } else {
      function(codes, matrix);
    }
  });
}

static __constant__ uint32_t minus_one = ~0U;  // opaque to the compiler

// ~bits as an integer multiply-add, because the ALU pipe is busier than the FMA pipe.
__device__ __forceinline__ uint32_t inverted(uint32_t bits) { return bits * minus_one + minus_one; }

// FP4's codes are repacked with their sign flipped, so that the negative levels come first, as IQ4's do.
inline constexpr uint32_t fp4_flip = 8;

// The magnitudes of 16 levels, a byte each: the first eight in order, and the others in reverse.
constexpr uint4 level_table(const Levels& levels, uint32_t flip) {
  uint32_t words[4] = {};
  for (uint32_t i = 0; i < 16; ++i) words[i / 4] |= (i < 8 ? -levels[i ^ flip] : levels[(23 - i) ^ flip]) << i % 4 * 8;
  return {words[0], words[1], words[2], words[3]};
}

// Four levels plus 128, a byte each, for the four low nibbles. A nibble meant for the other half picks a sign: 0.
__device__ __forceinline__ uint32_t look_up_levels(const uint4& table, uint32_t nibbles) {
  return 0x80808080U + byte_permute(table.z, table.w, inverted(nibbles)) - byte_permute(table.x, table.y, nibbles);
}

// Wide codes are read in several pieces, to fit the registers.
__host__ __device__ constexpr int packed_block_pieces(Codes codes) {
  return code_bits(codes) < 8 ? 1 : code_bits(codes) / 4;
}
__host__ __device__ constexpr int piece_groups(Codes codes) { return packed_block_groups / packed_block_pieces(codes); }
__host__ __device__ constexpr int piece_planes(Codes codes) { return code_bits(codes) < 8 ? code_bits(codes) : 4; }

template <Codes codes>
class ScalarDequantizer {
 public:
  static constexpr int bits = code_bits(codes);

  __device__ __forceinline__ void load_scales(const Matrix& matrix, const std::byte* scales) {
    const auto* pairs = reinterpret_cast<const uint2*>(scales);
    if (codes == Codes::levels4 && is_wide(matrix.scales)) {
      const uint32_t both = reinterpret_cast<const uint32_t*>(scales)[lane_index()];
      first_ = {byte_permute(both, 0, 0x1100), byte_permute(both, 0, 0x3322)};
      second_ = pairs[16 + lane_index() / 4];
    } else if (codes == Codes::bits2 && matrix.scales == Scales::q3_k) {
      first_ = pairs[lane_index()];
      second_ = {reinterpret_cast<const Half2*>(scales + 256)[lane_index() / 4], 0};
      load_planes(third_bits_, scales + 256 + factor_pair_bytes);
    } else if constexpr (codes != Codes::halves) {
      const int second = bits > 2 && matrix.scales == Scales::halves       ? lane_index()
                         : bits > 2 && matrix.scales == Scales::half_pairs ? 32 + lane_index()
                                                                           : 32 + lane_index() / 4;
      first_ = pairs[lane_index()];
      second_ = pairs[second];
    }
  }

  __device__ __forceinline__ void load_piece(const std::byte* planes) { load_planes(words_, planes); }

  // Groups are taken in order, with constant indices, each after its piece was loaded.
  __device__ __forceinline__ void decode(const Matrix& matrix, int group, Half2 (&weights)[group_pairs],
                                         const uint32_t* /*codebooks*/ = nullptr) {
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
        weights[p] = half2_fma(code_pair(matrix, words, third_bits_[group], p), scale, broadcast_high(affine));
      }
    }
  }

 private:
  // By how many bits code_pair() leaves a pair shifted up.
  static __device__ constexpr int shift(int p) {
    return codes == Codes::bits2 || codes == Codes::bits4 ? 4 * (p % 2) : codes == Codes::bits5 && p % 3 == 1 ? 5 : 0;
  }

  static __device__ __forceinline__ Half2 code_pair(const Matrix& matrix, const uint32_t* words, uint32_t third_bits,
                                                    int p) {
    if constexpr (codes == Codes::bits2) {
      const uint32_t thirds = p / 4 < 3 ? third_bits << (2 - p / 4) : third_bits >> 1;
      const uint32_t nibbles = select_bits(0x33333333U, words[p / 8] >> p / 4 % 2 * 2, thirds);
      return nibbles >> 8 * (p / 2 % 2) & 0x00070007U << shift(p);
    } else if constexpr (codes == Codes::bits4) {
      return words[p / 4] >> 8 * (p / 2 % 2) & 0x000f000fU << shift(p);
    } else if constexpr (codes == Codes::levels4) {
      const int half = 16 * (p / 2 % 2);
      constexpr uint4 iq4 = level_table(iq4_levels, 0);
      constexpr uint4 fp4 = level_table(fp4_levels, fp4_flip);
      const uint4 table =
          has_float_bytes(matrix.scales) ? uint4{fp4.x, fp4.y, fp4.z, fp4.w} : uint4{iq4.x, iq4.y, iq4.z, iq4.w};
      return byte_pair(look_up_levels(table, words[p / 4] >> half), p % 2);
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
    // Turns a scale into itself and the offset, which is the scale times -zero / 2^24.
    const Half2 zero_gains = 0x80003c00U | matrix.zero << 16;
    if constexpr (codes == Codes::bits2) {
      if (matrix.scales == Scales::q3_k) {
        constexpr Half2 gains = 0x8c003c00U;  // 1, and -4 times offset_gain / scale_gain
        second_ = {half2_mul(broadcast_low(second_.x), gains), half2_mul(broadcast_high(second_.x), gains)};
        return fill_signed_affines(3);
      }
      fill_affines([](uint32_t word, Half2 factors, int group) {
        const uint32_t both = byte_permute(word, word >> 4, 0x0400 + 0x0101 * group);
        return integer_affine((both & 0x000f000fU) | 0x64006400U, plain_bias, factors);
      });
    } else if constexpr (codes != Codes::halves) {
      if (codes != Codes::levels4 && bits <= 5 && matrix.scales == Scales::byte_pairs) {
        fill_affines([](uint32_t word, Half2 factors, int group) {
          return integer_affine(byte_permute(word, bias_bytes, group < 2 ? 0x4140 : 0x4342), plain_bias, factors);
        });
      } else if (codes == Codes::bits6) {
        fill_signed_affines(3);
      } else if (codes == Codes::levels4 && matrix.scales == Scales::wide_signed_bytes) {
        fill_signed_affines(2);
      } else if (codes == Codes::levels4 && has_float_bytes(matrix.scales)) {
        fill_affines([=](uint32_t word, Half2 factors, int group) {
          return half2_mul(half2_mul(byte_permute(word, 0, 0x4040 + 0x0101 * group) << 7, factors), zero_gains);
        });
      } else {
        // For Scales::halves both words are the scales.
        const Half2 gains = matrix.scales == Scales::halves ? zero_gains : 0x14003c00U;
        fill_affines([=](uint32_t word, uint32_t offsets, int group) {
          return half2_mul(byte_permute(word, offsets, group < 2 ? 0x5410 : 0x7632), gains);
        });
      }
    }
  }

  // A group takes the scale of `group & mask`.
  __device__ __forceinline__ void fill_signed_affines(int mask) {
    fill_affines([=](uint32_t word, Half2 factors, int group) {
      return integer_affine(byte_permute(word, bias_bytes, 0x4040 + 0x0101 * (group & mask)), signed_bias, factors);
    });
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
  uint32_t third_bits_[packed_block_groups] = {};  // of Q3_K
  uint2 first_;
  uint2 second_;
  Half2 affines_[2][packed_block_groups];  // the scale and the offset, by row
};

template <Codes codes>
using Dequantizer =
    std::conditional_t<codes == Codes::quads, QuadDequantizer,
                       std::conditional_t<codes == Codes::octets, OctetDequantizer, ScalarDequantizer<codes>>>;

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
  __device__ __forceinline__ void decode(const Matrix& matrix, int group, Half2 (&weights)[group_pairs],
                                         const uint32_t* codebooks = global_codebooks.rows) {
    reader_.decode(matrix, group, weights, codebooks);
    if (const int next = group + 1; next < packed_block_groups && next % piece_groups(codes) == 0) {
      reader_.load_piece(packed_block_ + next / piece_groups(codes) * piece_planes(codes) * plane_bytes);
    }
  }

 private:
  const std::byte* packed_block_;
  Dequantizer<codes> reader_;
};

}  // namespace silt::cuda
