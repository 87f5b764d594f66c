#include "tensor/quant/quantize.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "tensor/half.h"

namespace silt {
namespace {

// Loops over `sum_lanes` independent sums are ones that the compiler may vectorise.
constexpr int sum_lanes = 4;
using LaneSums = std::array<float, sum_lanes>;

// How many codes more or fewer than there are the search spreads a group's range over.
constexpr std::array<float, 5> range_stretches{-1, -0.5F, 0, 0.5F, 1};

struct Line {  // element = scale * code + offset
  float scale = 0;
  float offset = 0;
};

struct CodeLimits {
  float low;
  float high;
};

float total_of(const LaneSums& sums) { return (sums[0] + sums[1]) + (sums[2] + sums[3]); }
float reciprocal(float value) { return value != 0 ? 1 / value : 0; }
float as_f16(float value) { return from_f16(to_f16(value)); }

// NaN becomes the lowest code.
float nearest_code(float value, CodeLimits limits) {
  constexpr float drops_fraction = 0x1.8p23F;
  const float rounded = (value + drops_fraction) - drops_fraction;
  const float raised = rounded > limits.low ? rounded : limits.low;
  return raised < limits.high ? raised : limits.high;
}

void store_f16(float value, uint8_t* out) {
  const uint16_t bits = to_f16(value);
  std::memcpy(out, &bits, sizeof bits);
}

// Weighted least squares for one group's scale and offset. Large weights count for more, as they matter more.
template <int size>
class GroupFit {
 public:
  explicit GroupFit(const float* values) : x_(values) {
    float squares = 0;
    for (int i = 0; i < size; ++i) {
      squares += x_[i] * x_[i];
      low_ = std::min(low_, x_[i]);
      high_ = std::max(high_, x_[i]);
    }
    const float rms = std::sqrt(squares / size);
    for (int i = 0; i < size; ++i) {
      w_[i] = rms + std::abs(x_[i]);
      sum_w_ += w_[i];
      sum_wx_ += w_[i] * x_[i];
    }
  }

  // For codes from -zero to zero - 1. The largest element gets the longer, negative side.
  float symmetric(int zero) const {
    const auto reach = static_cast<float>(zero);
    const float inverse = reciprocal(-low_ > high_ ? low_ : high_);
    float best = 0;
    float best_explained = 0;
    for (const float stretch : range_stretches) {
      const Moments sums = moments(-(reach + stretch) * inverse, 0, {-reach, reach - 1});
      const float scale = sums.wqx * reciprocal(sums.wqq);
      if (scale * sums.wqx <= best_explained) continue;
      best = scale;
      best_explained = scale * sums.wqx;
    }
    return best;
  }

  // For codes from 0 to `top`. The offset is never positive, as the K types need.
  Line affine(int top) const {
    const auto reach = static_cast<float>(top);
    Line best;
    float best_explained = 0;
    for (const float stretch : range_stretches) {
      const Moments sums = moments((reach + stretch) * reciprocal(high_ - low_), low_, {0, reach});
      Line line{(sum_w_ * sums.wqx - sums.wq * sum_wx_) * reciprocal(sum_w_ * sums.wqq - sums.wq * sums.wq)};
      line.offset = (sum_wx_ - line.scale * sums.wq) * reciprocal(sum_w_);
      if (line.offset > 0 || line.scale < 0) line = {sums.wqx * reciprocal(sums.wqq), 0};
      const float explained = line.scale * sums.wqx + line.offset * sum_wx_;
      if (line.scale < 0 || explained <= best_explained) continue;
      best = line;
      best_explained = explained;
    }
    return best;
  }

 private:
  struct Moments {  // of the codes q
    float wq, wqq, wqx;
  };

  Moments moments(float inverse, float offset, CodeLimits limits) const {
    std::array<float, size> q;
    for (int i = 0; i < size; ++i) q[i] = nearest_code((x_[i] - offset) * inverse, limits);
    LaneSums wq{};
    LaneSums wqq{};
    LaneSums wqx{};
    for (int first = 0; first < size; first += sum_lanes) {
      for (int lane = 0; lane < sum_lanes; ++lane) {
        const float weighted = w_[first + lane] * q[first + lane];
        wq[lane] += weighted;
        wqq[lane] += weighted * q[first + lane];
        wqx[lane] += weighted * x_[first + lane];
      }
    }
    return {total_of(wq), total_of(wqq), total_of(wqx)};
  }

  const float* x_;
  std::array<float, size> w_;
  float sum_w_ = 0;
  float sum_wx_ = 0;
  float low_ = 0;
  float high_ = 0;
};

// Unsigned, with `zero` added.
template <int size>
std::array<uint8_t, size> codes_for(const float* values, Line line, int zero, int top) {
  const float inverse = reciprocal(line.scale);
  const CodeLimits limits{static_cast<float>(-zero), static_cast<float>(top - zero)};
  std::array<uint8_t, size> codes;
  for (int i = 0; i < size; ++i) {
    codes[i] = static_cast<uint8_t>(static_cast<int>(nearest_code((values[i] - line.offset) * inverse, limits)) + zero);
  }
  return codes;
}

void quantize_small_block(Type type, const float* values, std::byte* out) {
  constexpr int size = small_block_elements;
  if (type == Type::q8_0) {
    float largest = 0;
    for (int i = 0; i < size; ++i) largest = std::max(largest, std::abs(values[i]));
    return round_to_q8_block(values, largest / 127, out);
  }
  const int top = type == Type::q4_0 ? 15 : 31;
  const int zero = zero_code(type);
  const GroupFit<size> fit(values);
  const Line best = zero > 0 ? Line{fit.symmetric(zero)} : fit.affine(top);
  const Line line{as_f16(best.scale), as_f16(best.offset)};
  pack_small_block(type, line.scale, line.offset, codes_for<size>(values, line, zero, top).data(), out);
}

// Q4_K and Q5_K: eight groups of 32, whose scales and minimums are six-bit multiples of two F16 values.
void quantize_affine_k_block(int bits, const float* values, uint8_t* out) {
  constexpr int size = 32;
  constexpr float top_multiple = 63;
  const int top = (1 << bits) - 1;
  std::array<Line, 8> lines;
  Line unit;
  for (int group = 0; group < 8; ++group) {
    lines[group] = GroupFit<size>(values + size * group).affine(top);
    unit = {std::max(unit.scale, lines[group].scale), std::min(unit.offset, lines[group].offset)};
  }
  unit = {as_f16(unit.scale / top_multiple), as_f16(unit.offset / top_multiple)};
  store_f16(unit.scale, out);
  store_f16(-unit.offset, out + 2);
  uint8_t* multiples = out + 4;
  uint8_t* fifth_bits = out + 16;
  uint8_t* nibbles = out + (bits == 5 ? 48 : 16);
  for (int group = 0; group < 8; ++group) {
    const float scale = nearest_code(lines[group].scale * reciprocal(unit.scale), {0, top_multiple});
    const float minimum = nearest_code(lines[group].offset * reciprocal(unit.offset), {0, top_multiple});
    for (const int which : {0, 1}) {
      const auto multiple = static_cast<int>(which == 0 ? scale : minimum);
      if (group < 4) {
        multiples[group + 4 * which] |= multiple;
      } else {
        multiples[group + 4] |= (multiple & 15) << 4 * which;
        multiples[group - 4 + 4 * which] |= multiple >> 4 << 6;
      }
    }
    const auto codes = codes_for<size>(values + size * group, {scale * unit.scale, minimum * unit.offset}, 0, top);
    for (int i = 0; i < size; ++i) nibbles[size * (group / 2) + i] |= (codes[i] & 15) << 4 * (group % 2);
    for (int i = 0; bits == 5 && i < size; ++i) fifth_bits[i] |= codes[i] >> 4 << group;
  }
}

// Sixteen groups of 16, whose scales are signed eight-bit multiples of one F16 value.
void quantize_q6_k_block(const float* values, uint8_t* out) {
  constexpr int size = 16;
  constexpr int zero = 32;
  std::array<float, 16> scales;
  for (int group = 0; group < 16; ++group) scales[group] = GroupFit<size>(values + size * group).symmetric(zero);
  const float unit = as_f16(std::ranges::max(scales, {}, [](float scale) { return std::abs(scale); }) / -128);
  store_f16(unit, out + 208);
  for (int group = 0; group < 16; ++group) {
    const float multiple = nearest_code(scales[group] * reciprocal(unit), {-128, 127});
    out[192 + group] = static_cast<uint8_t>(static_cast<int>(multiple));
    const int first = size * group;
    const auto codes = codes_for<size>(values + first, {multiple * unit}, zero, 63);
    uint8_t* nibbles = out + 64 * (first / 128) + first % 64;
    uint8_t* high_bits = out + 128 + 32 * (first / 128) + first % 32;
    for (int i = 0; i < size; ++i) nibbles[i] |= (codes[i] & 15) << 4 * (first / 64 % 2);
    for (int i = 0; i < size; ++i) high_bits[i] |= codes[i] >> 4 << 2 * (first / 32 % 4);
  }
}

void quantize_k_block(Type type, const float* values, std::byte* out) {
  std::array<uint8_t, 256> block{};
  if (type == Type::q6_k) {
    quantize_q6_k_block(values, block.data());
  } else {
    quantize_affine_k_block(type == Type::q4_k ? 4 : 5, values, block.data());
  }
  std::memcpy(out, block.data(), info(type).block_bytes);
}

}  // namespace

int zero_code(Type type) { return type == Type::q4_0 ? 8 : type == Type::q5_0 ? 16 : type == Type::q8_0 ? 128 : 0; }

void pack_small_block(Type type, float scale, float offset, const uint8_t* codes, std::byte* out) {
  constexpr int size = small_block_elements;
  const std::array<uint16_t, 2> line{to_f16(scale), to_f16(offset)};
  const size_t line_bytes = zero_code(type) > 0 ? sizeof line[0] : sizeof line;
  std::memcpy(out, line.data(), line_bytes);
  out += line_bytes;
  std::array<uint8_t, size> packed;
  if (type == Type::q8_0 || type == Type::affine8) {
    const int zero = zero_code(type);
    for (int i = 0; i < size; ++i) packed[i] = static_cast<uint8_t>(codes[i] - zero);
    std::memcpy(out, packed.data(), size);
    return;
  }
  if (type == Type::q5_0 || type == Type::q5_1) {
    uint32_t fifth_bits = 0;
    for (int i = 0; i < size; ++i) fifth_bits |= static_cast<uint32_t>(codes[i] >> 4U) << i;
    std::memcpy(out, &fifth_bits, sizeof fifth_bits);
    out += sizeof fifth_bits;
  }
  for (int i = 0; i < size / 2; ++i) packed[i] = (codes[i] & 15U) | codes[i + size / 2] << 4U;
  std::memcpy(out, packed.data(), size / 2);
}

void round_to_q8_block(const float* values, float scale, std::byte* out) {
  scale = as_f16(scale);
  pack_small_block(Type::q8_0, scale, 0, codes_for<small_block_elements>(values, {scale}, 128, 255).data(), out);
}

void quantize(Type type, std::span<const float> values, std::byte* out) {
  const auto by_blocks = [&](auto write_block) {
    const TypeInfo& format = info(type);
    for (size_t at = 0; at < values.size(); at += format.block_elements, out += format.block_bytes) {
      write_block(type, &values[at], out);
    }
  };
  switch (type) {
    case Type::f32:
      std::ranges::copy(std::as_bytes(values), out);
      return;
    case Type::q4_0:
    case Type::q5_0:
    case Type::q5_1:
    case Type::q8_0:
      return by_blocks(quantize_small_block);
    case Type::q4_k:
    case Type::q5_k:
    case Type::q6_k:
      return by_blocks(quantize_k_block);
    default:
      fail("there is no quantiser for {}", info(type).name);
  }
}

}  // namespace silt
