// Reads the vector-quantised formats from a panel, with a gather for each row of a grid. packed_formats-inl.h has the
// interface. The gathers take most of the time, so these blocks are read in parts of 32 columns, which compile quickly.
#if defined(SILT_CPU_PACKED_GRIDS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SILT_CPU_PACKED_GRIDS_INL
#undef SILT_CPU_PACKED_GRIDS_INL
#else
#define SILT_CPU_PACKED_GRIDS_INL
#endif

#include "backend/cpu/kernels.h"
#include "backend/cpu/packed_formats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace silt::cpu::HWY_NAMESPACE {

template <Type format, Codes kind, int zero = kind.zero()>
struct GridBlock : PanelBlock<format, kind, 8> {
  static constexpr Grid grid = coding_of(format).grid;

  // `signs` has a bit for each of four elements.
  static HWY_INLINE Words look_up(Words row, int quad, Words signs) {
    const Words digits = hn::GatherIndex(u32, spread_grid_rows + grid.first, hn::BitCast(i32, row));
    const Words negative = hn::And(hn::Mul(signs, hn::Set(u32, 0x00204081U << 3)), hn::Set(u32, 0x08080808));
    return level_codes<format, zero>(hn::Or(byte_bits(digits, grid.width == 8 ? quad % 2 * 4 : 0, 4), negative));
  }

  // A quad's signs, from the seven of its octet that lie at `from`. The eighth makes their number even.
  static HWY_INLINE Words even_signs(Words x, int from, int quad) {
    if (quad % 2 == 0) return field(x, from, 4);
    Words parity = field(x, from, 7);
    for (const int distance : {4, 2, 1}) parity = hn::Xor(parity, hn::ShiftRightSame(parity, distance));
    return hn::Or(field(x, from + 4, 3), field(parity, 0, 1, 3));
  }

  static HWY_INLINE Affine odd_multiple(Floats scale, float unit, Words index) {
    const Floats odd = hn::MulAdd(number(index, 0, 32), splat(2 * unit), splat(unit));
    return offset_by(hn::Mul(scale, odd), zero);
  }

  // The field of this part, in an array that has one of `bits` bits for each part and starts at word `first`.
  HWY_INLINE Words own(int first, int bits) const {
    return hn::ShiftRightSame(this->word(first + this->part * bits / 32), this->part * bits % 32);
  }
};

struct Iq3S : GridBlock<Type::iq3_s, five_bits, 16> {
  HWY_INLINE Words codes(int quad) const {
    const Words row = hn::Or(field(word(2 * part + quad / 4), quad % 4 * 8, 8), field(own(16, 8), quad, 1, 8));
    return look_up(row, quad, field(word(18 + part), 4 * quad, 4));
  }
  HWY_INLINE Affine affine(int /*group*/) const { return odd_multiple(lone_half(), 1, field(own(26, 4), 0, 4)); }
};

struct Iq3Xxs : GridBlock<Type::iq3_xxs, six_bits> {
  HWY_INLINE Words codes(int quad) const {
    return look_up(field(word(2 * part + quad / 4), quad % 4 * 8, 8), quad,
                   even_signs(word(16 + part), quad / 2 * 7, quad));
  }
  HWY_INLINE Affine affine(int /*group*/) const {
    return odd_multiple(lone_half(), 0.5F, field(word(16 + part), 28, 4));
  }
};

struct Iq2Xxs : GridBlock<Type::iq2_xxs, eight_bits> {
  HWY_INLINE Words codes(int quad) const {
    return look_up(field(word(2 * part), quad / 2 * 8, 8), quad, even_signs(word(2 * part + 1), quad / 2 * 7, quad));
  }
  HWY_INLINE Affine affine(int /*group*/) const {
    return odd_multiple(lone_half(), 0.125F, field(word(2 * part + 1), 28, 4));
  }
};

struct Iq2Xs : GridBlock<Type::iq2_xs, short_eight_bits> {
  HWY_INLINE Words codes(int quad) const {
    const Words two = word(2 * part + quad / 4);
    return look_up(field(two, quad / 2 % 2 * 16, 9), quad, even_signs(two, quad / 2 % 2 * 16 + 9, quad));
  }
  HWY_INLINE Affine affine(int group) const {
    return odd_multiple(lone_half(), 0.125F, field(own(16, 8), 4 * group, 4));
  }
};

struct Iq2S : GridBlock<Type::iq2_s, short_eight_bits> {
  HWY_INLINE Words codes(int quad) const {
    const Words row = hn::Or(field(word(part), quad / 2 * 8, 8), field(own(16, 8), quad / 2 * 2, 2, 8));
    return look_up(row, quad, field(word(8 + part), 4 * quad, 4));
  }
  HWY_INLINE Affine affine(int group) const {
    return odd_multiple(lone_half(), 0.125F, field(own(18, 8), 4 * group, 4));
  }
};

// Four times the bit at `from`.
HWY_INLINE Words repeated_sign(Words x, int from) {
  return hn::ShiftRight<28>(hn::BitCast(u32, hn::ShiftRight<31>(hn::BitCast(i32, shifted(x, from, 31)))));
}

struct Iq1S : GridBlock<Type::iq1_s, five_bits, 16> {
  HWY_INLINE Words codes(int quad) const {
    const Words row = hn::Or(field(word(part), quad / 2 * 8, 8), field(own(8, 16), quad / 2 * 3, 3, 8));
    return look_up(row, quad, repeated_sign(own(8, 16), 15));
  }
  HWY_INLINE Affine affine(int /*group*/) const { return odd_multiple(lone_half(), 0.125F, field(own(8, 16), 12, 3)); }
};

struct Iq1M : GridBlock<Type::iq1_m, six_bits> {
  HWY_INLINE Words codes(int quad) const {
    const Words row = hn::Or(field(word(part), quad / 2 * 8, 8), field(own(8, 16), quad / 2 * 4, 3, 8));
    return look_up(row, quad, repeated_sign(own(8, 16), quad / 2 * 4 + 3));
  }
  HWY_INLINE Affine affine(int group) const {
    const Words low = hn::Or(field(word(12), 12, 4), field(word(12), 28, 4, 4));
    const Words scale = hn::Or3(low, field(word(13), 12, 4, 8), field(word(13), 28, 4, 12));
    const Words indices = hn::ShiftRightSame(word(12 + part / 4), part / 2 % 2 * 16 + part % 2 * 6);
    return odd_multiple(half(scale, 0), 0.125F, field(indices, 3 * group, 3));
  }
};

}  // namespace silt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
