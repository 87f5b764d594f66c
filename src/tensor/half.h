// The two 16-bit floating-point formats, on the host. Narrowing rounds to nearest, ties to even.
#pragma once

#include <bit>
#include <cstdint>

namespace silt {

constexpr float from_f16(uint16_t bits) {
  const uint32_t rest = static_cast<uint32_t>(bits & 0x7fffU) << 13U;
  const float size = rest >= 0x0f800000U ? std::bit_cast<float>(rest | 0x7f800000U)  // infinity or NaN
                                         : std::bit_cast<float>(rest) * 0x1p112F;
  return (bits & 0x8000U) != 0 ? -size : size;
}

inline uint16_t to_f16(float value) { return std::bit_cast<uint16_t>(static_cast<_Float16>(value)); }

constexpr float from_bf16(uint16_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16U); }

inline uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U);
}

}  // namespace silt
