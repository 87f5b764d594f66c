#include "tensor/quant/blocks.h"

#include <cstring>

#include "tensor/half.h"

namespace silt {
namespace {

using Bytes = const uint8_t*;

uint16_t u16(Bytes b) { return static_cast<uint16_t>(b[0] | b[1] << 8); }
float f16(Bytes b) { return from_f16(u16(b)); }

// Element i of the bit planes that the formats share.
int bit(Bytes b, int i) { return b[i / 8] >> i % 8 & 1; }
int nibble(Bytes b, int i) { return b[i % 16] >> 4 * (i / 16) & 15; }
int plane4(Bytes b, int i) { return b[32 * (i / 64) + i % 32] >> 4 * (i / 32 % 2) & 15; }
int plane2(Bytes b, int i) { return b[32 * (i / 128) + i % 32] >> 2 * (i / 32 % 4) & 3; }
int plane1(Bytes b, int i) { return b[i % 32] >> i / 32 & 1; }

template <int count, size_t size, class Element>
void fill(std::array<int8_t, size>& array, Element element) {
  for (int run = 0; run < count; run += 16) {  // in runs of 16 the planes' indices are linear, so this vectorises
    for (int i = 0; i < 16; ++i) array[run + i] = static_cast<int8_t>(element(run + i));
  }
}

template <class Code>
void small_block(Block& block, Bytes b, float offset, Code code) {
  block.scale = f16(b);
  block.minimum = -offset;
  block.group_scales.fill(1);
  block.group_minimums.fill(1);
  fill<32>(block.codes, code);
}

// The header of a Q4_K or Q5_K super-block: two F16 values, then eight scales and eight minimums of six bits.
void k_header(Block& block, Bytes b) {
  const Bytes c = b + 4;
  block.scale = f16(b);
  block.minimum = f16(b + 2);
  fill<16>(block.group_scales, [=](int g) {
    const int j = g / 2;
    return j < 4 ? c[j] & 63 : (c[j + 4] & 15) + 16 * (c[j - 4] >> 6);
  });
  fill<16>(block.group_minimums, [=](int g) {
    const int j = g / 2;
    return j < 4 ? c[j + 4] & 63 : (c[j + 4] >> 4) + 16 * (c[j] >> 6);
  });
}

// Fields: scale, 64 low index bytes, 8 bytes of ninth bits, 32 bytes of signs, 8 four-bit scales.
void iq3_s(Block& block, Bytes b) {
  const auto& grid = iq3_grid();
  block.scale = f16(b);
  fill<16>(block.group_scales, [=](int g) { return 1 + 2 * (b[106 + g / 4] >> 4 * (g / 2 % 2) & 15); });
  fill<256>(block.codes, [&](int i) {
    const auto size = static_cast<int>(grid[b[2 + i / 4] + 256 * bit(b + 66, i / 4)] >> 8 * (i % 4) & 255);
    return bit(b + 74, i) != 0 ? -size : size;
  });
}

}  // namespace

void unpack_block(Type type, const std::byte* bytes, Block& block) {
  const auto* b = reinterpret_cast<Bytes>(bytes);
  block.minimum = 0;
  block.group_minimums.fill(0);
  switch (type) {
    case Type::q8_0:
      return small_block(block, b, 0, [=](int i) { return b[2 + i]; });
    case Type::affine8:
      return small_block(block, b, f16(b + 2) + 128 * f16(b), [=](int i) { return b[4 + i] - 128; });
    case Type::q4_0:
      return small_block(block, b, 0, [=](int i) { return nibble(b + 2, i) - 8; });
    case Type::q4_1:
      return small_block(block, b, f16(b + 2), [=](int i) { return nibble(b + 4, i); });
    case Type::q5_0:
      return small_block(block, b, 0, [=](int i) { return nibble(b + 6, i) + 16 * bit(b + 2, i) - 16; });
    case Type::q5_1:
      return small_block(block, b, f16(b + 2), [=](int i) { return nibble(b + 8, i) + 16 * bit(b + 4, i); });
    case Type::iq4_nl:
      return small_block(block, b, 0, [=](int i) { return iq4_levels[nibble(b + 2, i)]; });
    case Type::iq4_xs:
      block.scale = f16(b);
      fill<16>(block.group_scales, [=](int g) {
        const int j = g / 2;
        return (b[4 + j / 2] >> 4 * (j % 2) & 15) + 16 * (u16(b + 2) >> 2 * j & 3) - 32;
      });
      return fill<256>(block.codes,
                       [=](int i) { return iq4_levels[b[8 + 16 * (i / 32) + i % 16] >> 4 * (i / 16 % 2) & 15]; });
    case Type::q2_k:
      block.scale = f16(b + 80);
      block.minimum = f16(b + 82);
      fill<16>(block.group_scales, [=](int g) { return b[g] & 15; });
      fill<16>(block.group_minimums, [=](int g) { return b[g] >> 4; });
      return fill<256>(block.codes, [=](int i) { return plane2(b + 16, i); });
    case Type::q3_k:
      block.scale = f16(b + 108);
      fill<16>(block.group_scales, [=](int g) {
        return (b[96 + g % 8] >> 4 * (g / 8) & 15) + 16 * (b[104 + g % 4] >> 2 * (g / 4) & 3) - 32;
      });
      return fill<256>(block.codes, [=](int i) { return plane2(b + 32, i) + 4 * plane1(b, i) - 4; });
    case Type::q4_k:
      k_header(block, b);
      return fill<256>(block.codes, [=](int i) { return plane4(b + 16, i); });
    case Type::q5_k:
      k_header(block, b);
      return fill<256>(block.codes, [=](int i) { return plane4(b + 48, i) + 16 * plane1(b + 16, i); });
    case Type::q6_k:
      block.scale = f16(b + 208);
      fill<16>(block.group_scales, [=](int g) { return b[192 + g]; });
      return fill<256>(block.codes, [=](int i) {
        return (b[64 * (i / 128) + i % 64] >> 4 * (i / 64 % 2) & 15) + 16 * plane2(b + 128, i) - 32;
      });
    case Type::iq3_s:
      return iq3_s(block, b);
    case Type::f32:
    case Type::f16:
    case Type::bf16:
      return;
  }
}

void dequantize(Type type, const std::byte* bytes, std::span<float> values) {
  const auto* b = reinterpret_cast<Bytes>(bytes);
  if (values.empty()) return;
  if (type == Type::f32) {
    std::memcpy(values.data(), bytes, values.size_bytes());
  } else if (type == Type::f16) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = f16(b + 2 * i);
  } else if (type == Type::bf16) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = from_bf16(u16(b + 2 * i));
  } else {
    const TypeInfo& format = info(type);
    Block block{};
    for (float* out = values.data(); out < values.data() + values.size(); bytes += format.block_bytes) {
      unpack_block(type, bytes, block);
      for (int group = 0; group < format.block_elements / 16; ++group, out += 16) {
        const float scale = block.scale * static_cast<float>(block.group_scales[group]);
        const float minimum = block.minimum * static_cast<float>(block.group_minimums[group]);
        for (int i = 0; i < 16; ++i) out[i] = scale * static_cast<float>(block.codes[16 * group + i]) - minimum;
      }
    }
  }
}

}  // namespace silt
