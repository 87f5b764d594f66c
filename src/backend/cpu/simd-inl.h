// Vector types and small functions that the kernels share. Compiled once for each target.
#if defined(SILT_CPU_SIMD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SILT_CPU_SIMD_INL
#undef SILT_CPU_SIMD_INL
#else
#define SILT_CPU_SIMD_INL
#endif

#include <hwy/cache_control.h>
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#undef SILT_UNROLL
#define SILT_UNROLL _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace silt::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> f32;
inline constexpr hn::ScalableTag<int32_t> i32;
inline constexpr hn::ScalableTag<uint32_t> u32;
inline constexpr hn::ScalableTag<int16_t> i16;
inline constexpr hn::ScalableTag<uint16_t> u16;
inline constexpr hn::ScalableTag<int8_t> i8;
inline constexpr hn::ScalableTag<uint8_t> u8;
inline constexpr hn::Rebind<hwy::float16_t, hn::ScalableTag<float>> f16;

using Floats = hn::Vec<hn::ScalableTag<float>>;
using Ints = hn::Vec<hn::ScalableTag<int32_t>>;
using Words = hn::Vec<hn::ScalableTag<uint32_t>>;

inline constexpr int lanes = hn::MaxLanes(f32);
inline constexpr int vector_bytes = 4 * lanes;

HWY_INLINE Floats splat(float x) { return hn::Set(f32, x); }
HWY_INLINE Floats load(const float* from) { return hn::LoadU(f32, from); }
HWY_INLINE void store(Floats x, float* to) { hn::StoreU(x, f32, to); }

HWY_INLINE Words load_words(const void* from) {
  return hn::BitCast(u32, hn::LoadU(u8, static_cast<const uint8_t*>(from)));
}
HWY_INLINE void store_words(Words x, void* to) { hn::StoreU(hn::BitCast(u8, x), u8, static_cast<uint8_t*>(to)); }

HWY_INLINE Floats load_halves(const void* from) {
  return hn::PromoteTo(f32, hn::LoadU(f16, static_cast<const hwy::float16_t*>(from)));
}

HWY_INLINE Floats sigmoid(Floats x) {
  const Floats power = hn::Exp(f32, hn::Min(hn::Neg(x), splat(88)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-80)), hn::Div(splat(1), hn::Add(splat(1), power)));  // never subnormal
}

HWY_INLINE Floats silu(Floats x) { return hn::Mul(x, sigmoid(x)); }

}  // namespace silt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
