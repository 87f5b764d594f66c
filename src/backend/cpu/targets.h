// Which of Highway's targets are compiled. This comes before any header of Highway.
#pragma once

// Highway's target with Arm's dot products also needs BF16, which an M1 lacks. Where the compiler's baseline has them,
// as on a Mac, the baseline is the only target.
#ifdef __ARM_FEATURE_DOTPROD
#define HWY_DISABLED_TARGETS (HWY_NEON | HWY_NEON_BF16 | HWY_ALL_SVE)
#define SILT_BASELINE_NAME "neon_dot"
#else
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3 | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_NEON | HWY_ALL_SVE)
#define SILT_BASELINE_NAME "baseline"
#endif

// Calls the version of a function that was compiled for one of HWY_TARGETS.
#define SILT_CALL_FOR_TARGET(target, function)                      \
  silt::cpu::version_for<decltype(&HWY_STATIC_DISPATCH(function))>( \
      target, {{HWY_AVX3_DL, HWY_CHOOSE_AVX3_DL(function)},         \
               {HWY_AVX2, HWY_CHOOSE_AVX2(function)},               \
               {HWY_NEON_BF16, HWY_CHOOSE_NEON_BF16(function)},     \
               {HWY_STATIC_TARGET, &HWY_STATIC_DISPATCH(function)}})()

#include <cstdint>
#include <initializer_list>
#include <utility>

namespace silt::cpu {

template <class Function>
Function version_for(int64_t target, std::initializer_list<std::pair<int64_t, Function>> versions) {
  const auto* version = versions.begin();
  while (version->first != target) ++version;
  return version->second;
}

}  // namespace silt::cpu
