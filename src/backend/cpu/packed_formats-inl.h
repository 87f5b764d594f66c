// Reads each block format from a panel (see matrix.h). tensor/quant/stored_block.h is the specification.
//
// For a block of `lanes` rows, codes(quad) gives four consecutive codes of each row, and affine(group) the parameters
// that dequantise them: scale * code - minimum. Both are called with constants, in unrolled loops. A block
// may be read in several parts, and then both count from the start of the part.
#if defined(SILT_CPU_PACKED_FORMATS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SILT_CPU_PACKED_FORMATS_INL
#undef SILT_CPU_PACKED_FORMATS_INL
#else
#define SILT_CPU_PACKED_FORMATS_INL
#endif

#include "backend/cpu/simd-inl.h"
#include "tensor/quant/stored_block.h"

HWY_BEFORE_NAMESPACE();
namespace silt::cpu::HWY_NAMESPACE {

// x86 multiplies unsigned by signed bytes. Without VNNI it adds them in 16 bits, which bounds the size of a code.
inline constexpr bool has_vnni = HWY_TARGET == HWY_AVX3_DL;
inline constexpr bool sums_in_16_bits = HWY_ARCH_X86 != 0 && !has_vnni;

// The kinds of codes, each with its own inner loop.
struct Codes {
  int group;         // elements that share a scale
  int bits;          // codes are below 2^bits, unless they are signed
  bool has_minimum;  // if not, unsigned codes have the zero point 2^(bits - 1)

  constexpr bool is_signed() const { return bits == 8 && !has_vnni; }
  constexpr bool centred() const { return !has_minimum && !is_signed(); }
  constexpr bool wide() const { return bits == 8 && sums_in_16_bits; }
  constexpr int zero() const { return centred() ? 1 << (bits - 1) : 0; }
};

inline constexpr Codes two_bits{16, 2, true};
inline constexpr Codes four_bits{32, 4, true};
inline constexpr Codes five_bits{32, 5, true};
inline constexpr Codes six_bits{16, 6, false};
inline constexpr Codes eight_bits{32, 8, false};
inline constexpr Codes short_eight_bits{16, 8, false};
inline constexpr Codes offset_eight_bits{32, 8, true};

struct Affine {
  Floats scale;
  Floats minimum;
};

HWY_INLINE Words shifted(Words x, int from, int to) {
  if (from == to) return x;
  return from > to ? hn::ShiftRightSame(x, from - to) : hn::ShiftLeftSame(x, to - from);
}

// In each byte, `count` bits moved from one place to another.
HWY_INLINE Words byte_bits(Words x, int from, int count, int to = 0) {
  return hn::And(shifted(x, from, to), hn::Set(u32, 0x01010101U * (((1U << count) - 1) << to)));
}

HWY_INLINE Words field(Words x, int from, int count, int to = 0) {
  return hn::And(shifted(x, from, to), hn::Set(u32, ((1U << count) - 1) << to));
}

HWY_INLINE Floats number(Words x, int from, int count) {
  const Words low = shifted(x, from, 0);
  return hn::ConvertTo(f32, hn::BitCast(i32, from + count == 32 ? low : hn::And(low, hn::Set(u32, (1U << count) - 1))));
}

HWY_INLINE Floats half(Words x, int from) {
  return hn::PromoteTo(f32,
                       hn::BitCast(f16, hn::TruncateTo(hn::RebindToUnsigned<decltype(f16)>(), shifted(x, from, 0))));
}

HWY_INLINE Affine offset_by(Floats scale, float offset) { return {scale, hn::Mul(scale, splat(offset))}; }

HWY_INLINE auto eight_bit_codes(hn::Vec<decltype(i8)> x) { return has_vnni ? hn::Xor(x, hn::Set(i8, -128)) : x; }

// The levels of a type's non-linear codes, plus a zero point.
template <Type format, int zero>
HWY_INLINE Words level_codes(Words nibbles) {
  static constexpr auto codes = [] {
    std::array<uint8_t, 16> shifted_levels{};
    for (int code = 0; code < 16; ++code) shifted_levels[code] = coding_of(format).level(code) + zero;
    return shifted_levels;
  }();
  return hn::BitCast(u32, hn::TableLookupBytes(hn::LoadDup128(u8, codes.data()), hn::BitCast(u8, nibbles)));
}

HWY_INLINE Words iq4_codes(Words nibbles) { return level_codes<Type::iq4_nl, eight_bits.zero()>(nibbles); }

template <Type format, Codes kind, int part_count = 1>
struct PanelBlock {
  static constexpr Codes codes_are = kind;
  static constexpr int elements = info(format).block_elements;
  static constexpr int bytes = info(format).block_bytes * lanes;
  static constexpr int parts = part_count;
  static constexpr int part_elements = elements / parts;

  const std::byte* at;
  int part;

  HWY_INLINE Words word(int index) const { return load_words(at + index * vector_bytes); }
  HWY_INLINE Floats lone_half() const { return load_halves(at + bytes - 2 * lanes); }

  // The planes that the formats share, each from its first word.
  HWY_INLINE Words nibbles(int first, int quad) const { return byte_bits(word(first + quad % 4), quad / 4 * 4, 4); }
  HWY_INLINE Words plane4(int first, int quad) const {
    return byte_bits(word(first + quad / 16 * 8 + quad % 8), quad / 8 % 2 * 4, 4);
  }
  HWY_INLINE Words plane2(int first, int quad, int to) const {
    return byte_bits(word(first + quad / 32 * 8 + quad % 8), quad / 8 % 4 * 2, 2, to);
  }
  HWY_INLINE Words plane1(int first, int quad, int to) const {
    return byte_bits(word(first + quad % 8), quad / 8, 1, to);
  }

  HWY_INLINE Affine scale_and_offset() const { return {half(word(0), 0), hn::Neg(half(word(0), 16))}; }

  HWY_INLINE Floats k_number(int first, int group) const {
    if (group < 4) return number(word(first), 8 * group, 6);
    const Words joined = hn::Or(byte_bits(word(3), 4 * (first - 1), 4), byte_bits(word(first), 6, 2, 4));
    return number(joined, 8 * (group - 4), 8);
  }
  HWY_INLINE Affine k_affine(int group) const {
    return {hn::Mul(half(word(0), 0), k_number(1, group)), hn::Mul(half(word(0), 16), k_number(2, group))};
  }
};

struct Q40 : PanelBlock<Type::q4_0, four_bits> {
  HWY_INLINE Words codes(int quad) const { return nibbles(0, quad); }
  HWY_INLINE Affine affine(int /*group*/) const { return offset_by(lone_half(), 8); }
};

struct Q41 : PanelBlock<Type::q4_1, four_bits> {
  HWY_INLINE Words codes(int quad) const { return nibbles(1, quad); }
  HWY_INLINE Affine affine(int /*group*/) const { return scale_and_offset(); }
};

struct Q50 : PanelBlock<Type::q5_0, five_bits> {
  HWY_INLINE Words codes(int quad) const { return hn::Or(nibbles(1, quad), byte_bits(word(0), quad, 1, 4)); }
  HWY_INLINE Affine affine(int /*group*/) const { return offset_by(lone_half(), 16); }
};

struct Q51 : PanelBlock<Type::q5_1, five_bits> {
  HWY_INLINE Words codes(int quad) const { return hn::Or(nibbles(2, quad), byte_bits(word(1), quad, 1, 4)); }
  HWY_INLINE Affine affine(int /*group*/) const { return scale_and_offset(); }
};

struct Q80 : PanelBlock<Type::q8_0, eight_bits> {
  HWY_INLINE Words codes(int quad) const { return hn::BitCast(u32, eight_bit_codes(hn::BitCast(i8, word(quad)))); }
  HWY_INLINE Affine affine(int /*group*/) const { return {lone_half(), splat(0)}; }
};

struct Affine8 : PanelBlock<Type::affine8, offset_eight_bits> {
  static constexpr uint32_t centre = codes_are.is_signed() ? 128 : 0;

  HWY_INLINE Words codes(int quad) const { return hn::Xor(word(1 + quad), hn::Set(u32, 0x01010101U * centre)); }
  HWY_INLINE Affine affine(int /*group*/) const {
    const Affine line = scale_and_offset();
    return {line.scale, hn::NegMulAdd(line.scale, splat(centre), line.minimum)};
  }
};

struct Iq4Nl : PanelBlock<Type::iq4_nl, eight_bits> {
  HWY_INLINE Words codes(int quad) const { return iq4_codes(nibbles(0, quad)); }
  HWY_INLINE Affine affine(int /*group*/) const { return {lone_half(), splat(0)}; }
};

struct Iq4Xs : PanelBlock<Type::iq4_xs, eight_bits> {
  HWY_INLINE Words codes(int quad) const { return iq4_codes(nibbles(2 + quad / 8 * 4, quad % 8)); }
  HWY_INLINE Affine affine(int group) const {
    const Floats high = hn::MulSub(number(word(0), 16 + 2 * group, 2), splat(16), splat(32));
    return {hn::Mul(half(word(0), 0), hn::Add(high, number(word(1), 4 * group, 4))), splat(0)};
  }
};

struct Q2K : PanelBlock<Type::q2_k, two_bits> {
  HWY_INLINE Words codes(int quad) const { return plane2(4, quad, 0); }
  HWY_INLINE Affine affine(int group) const {
    return {hn::Mul(half(word(20), 0), number(word(group / 4), group % 4 * 8, 4)),
            hn::Mul(half(word(20), 16), number(word(group / 4), group % 4 * 8 + 4, 4))};
  }
};

struct Q3K : PanelBlock<Type::q3_k, six_bits> {
  HWY_INLINE Words codes(int quad) const {
    return hn::Add(hn::Or(plane2(8, quad, 0), plane1(0, quad, 2)), hn::Set(u32, 0x01010101U * (32 - 4)));
  }
  HWY_INLINE Affine affine(int group) const {
    const Words low = byte_bits(word(24 + group / 4 % 2), group / 8 * 4, 4);
    const Words joined = hn::Or(low, byte_bits(word(26), group / 4 * 2, 2, 4));
    return {hn::Mul(lone_half(), hn::Sub(number(joined, group % 4 * 8, 8), splat(32))), splat(0)};
  }
};

struct Q4K : PanelBlock<Type::q4_k, four_bits> {
  HWY_INLINE Words codes(int quad) const { return plane4(4, quad); }
  HWY_INLINE Affine affine(int group) const { return k_affine(group); }
};

struct Q5K : PanelBlock<Type::q5_k, five_bits> {
  HWY_INLINE Words codes(int quad) const { return hn::Or(plane4(12, quad), plane1(4, quad, 4)); }
  HWY_INLINE Affine affine(int group) const { return k_affine(group); }
};

struct Q6K : PanelBlock<Type::q6_k, six_bits> {
  HWY_INLINE Words codes(int quad) const {
    return hn::Or(byte_bits(word(quad / 32 * 16 + quad % 16), quad / 16 % 2 * 4, 4), plane2(32, quad, 4));
  }
  HWY_INLINE Affine affine(int group) const {
    const Ints top = hn::BitCast(i32, shifted(word(48 + group / 4), group % 4 * 8, 24));
    return {hn::Mul(lone_half(), hn::ConvertTo(f32, hn::ShiftRight<24>(top))), splat(0)};
  }
};

struct Mxfp4 : PanelBlock<Type::mxfp4, five_bits> {
  HWY_INLINE Words codes(int quad) const { return level_codes<Type::mxfp4, 16>(nibbles(0, quad)); }
  HWY_INLINE Affine affine(int /*group*/) const {
    const auto* exponents = reinterpret_cast<const uint8_t*>(at + bytes - lanes);
    const Ints exponent = hn::PromoteTo(i32, hn::LoadU(hn::Rebind<uint8_t, decltype(i32)>(), exponents));
    const Ints halved = hn::Max(hn::Sub(exponent, hn::Set(i32, 1)), hn::Zero(i32));  // subnormal scales become 0
    return offset_by(hn::BitCast(f32, hn::ShiftLeft<23>(halved)), 16);
  }
};

template <Type format>
struct Nvfp4 : PanelBlock<format, six_bits> {
  HWY_INLINE Words codes(int quad) const {
    const Words nibbles = byte_bits(this->word(1 + quad / 4 * 2 + quad % 2), quad / 2 % 2 * 4, 4);
    return level_codes<format, six_bits.zero()>(nibbles);
  }
  HWY_INLINE Affine affine(int group) const {
    const auto is_nan = hn::Eq(field(this->word(0), 8 * group, 8), hn::Set(u32, 127));
    const Floats scale =
        hn::Mul(half(hn::IfThenZeroElse(is_nan, field(this->word(0), 8 * group, 7, 7)), 0), splat(128));
    return {format == Type::nvfp4 ? scale : hn::Mul(scale, hn::BitCast(f32, this->word(9))), splat(0)};
  }
};

}  // namespace silt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
