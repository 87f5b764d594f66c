#include "tensor/half.h"

#include <gtest/gtest.h>

#include <cmath>

namespace silt {
namespace {

TEST(Half, EveryF16SurvivesARoundTrip) {
  for (uint32_t bits = 0; bits < 0x10000; ++bits) {
    const float value = from_f16(static_cast<uint16_t>(bits));
    const bool is_nan = (bits & 0x7fffU) > 0x7c00U;
    ASSERT_EQ(std::isnan(value), is_nan) << bits;
    ASSERT_TRUE(is_nan || to_f16(value) == bits) << bits;
  }
}

TEST(Half, Bf16RoundsTiesToEven) {
  EXPECT_EQ(from_bf16(to_bf16(257.0F)), 256.0F);
  EXPECT_EQ(from_bf16(to_bf16(259.0F)), 260.0F);
}

}  // namespace
}  // namespace silt
