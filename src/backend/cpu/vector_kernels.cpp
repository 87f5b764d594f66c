// Loops over plain arrays of F32.
#include "backend/cpu/kernels.h"
#include "backend/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/vector_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace silt::cpu::HWY_NAMESPACE {
namespace {

template <class Function>
HWY_INLINE void combine(const float* a, const float* b, float* out, int count, Function function) {
  int i = 0;
  for (; i + lanes <= count; i += lanes) store(function(load(a + i), load(b + i)), out + i);
  if (i == count) return;
  hn::StoreN(function(hn::LoadN(f32, a + i, count - i), hn::LoadN(f32, b + i, count - i)), f32, out + i, count - i);
}

float dot(const float* a, const float* b, int count) {
  Floats sums[4] = {splat(0), splat(0), splat(0), splat(0)};
  int i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) {
    SILT_UNROLL
    for (int j = 0; j < 4; ++j) sums[j] = hn::MulAdd(load(a + i + j * lanes), load(b + i + j * lanes), sums[j]);
  }
  for (; i < count; i += lanes) {
    sums[0] = hn::MulAdd(hn::LoadN(f32, a + i, count - i), hn::LoadN(f32, b + i, count - i), sums[0]);
  }
  return hn::ReduceSum(f32, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
}

float largest(const float* x, int count) {
  Floats maximum = splat(x[0]);
  int i = 0;
  for (; i + lanes <= count; i += lanes) maximum = hn::Max(maximum, load(x + i));
  if (i < count) maximum = hn::Max(maximum, hn::LoadNOr(maximum, f32, x + i, count - i));
  return hn::ReduceMax(f32, maximum);
}

// exp(x), flushed to 0 where it would be nearly subnormal, which is slow to multiply. Keeps a NaN.
HWY_INLINE Floats flushed_exp(Floats x) {
  const Floats power = hn::Exp(f32, hn::Max(x, splat(-64)));
  return hn::IfThenElse(hn::IsNaN(x), x, hn::IfThenElseZero(hn::Gt(x, splat(-64)), power));
}

float exponentiate(float* x, float shift, int count) {
  Floats sum = splat(0);
  int i = 0;
  for (; i + lanes <= count; i += lanes) {
    const Floats power = flushed_exp(hn::Sub(load(x + i), splat(shift)));
    store(power, x + i);
    sum = hn::Add(sum, power);
  }
  if (i < count) {
    const Floats power = flushed_exp(hn::Sub(hn::LoadNOr(hn::Neg(hn::Inf(f32)), f32, x + i, count - i), splat(shift)));
    hn::StoreN(power, f32, x + i, count - i);
    sum = hn::Add(sum, power);
  }
  return hn::ReduceSum(f32, sum);
}

void add(const float* a, const float* b, float* out, int count) {
  combine(a, b, out, count, [](Floats x, Floats y) HWY_ATTR { return hn::Add(x, y); });
}

void scale(const float* x, float factor, float* out, int count) {
  combine(x, x, out, count, [=](Floats y, Floats) HWY_ATTR { return hn::Mul(y, splat(factor)); });
}

void multiply(const float* a, const float* b, float factor, float* out, int count) {
  combine(a, b, out, count, [=](Floats x, Floats y) HWY_ATTR { return hn::Mul(hn::Mul(x, splat(factor)), y); });
}

void add_scaled(float* to, float factor, const float* from, int count) {
  combine(from, to, to, count, [=](Floats x, Floats y) HWY_ATTR { return hn::MulAdd(x, splat(factor), y); });
}

HWY_FLATTEN void gate(const float* gate, const float* x, float* out, int count) {
  combine(gate, x, out, count, [](Floats g, Floats y) HWY_ATTR { return hn::Mul(sigmoid(g), y); });
}

HWY_FLATTEN void glu(const float* gate, const float* up, float* out, int count) {
  combine(gate, up, out, count, [](Floats g, Floats y) HWY_ATTR { return hn::Mul(silu(g), y); });
}

HWY_FLATTEN void glu_derivative(const float* gate, const float* up, float* out, int count) {
  combine(gate, up, out, count, [](Floats g, Floats y) HWY_ATTR {
    const Floats open = sigmoid(g);
    return hn::Mul(hn::Mul(open, hn::MulAdd(g, hn::Sub(splat(1), open), splat(1))), y);
  });
}

void to_halves(const float* x, uint16_t* out, int count) {
  for (int i = 0; i < count; i += lanes) {
    const auto halves = hn::DemoteTo(f16, hn::LoadN(f32, x + i, count - i));
    hn::StoreN(halves, f16, reinterpret_cast<hwy::float16_t*>(out + i), count - i);
  }
}

void from_halves(const uint16_t* x, float* out, int count) {
  for (int i = 0; i < count; i += lanes) {
    const auto halves = hn::LoadN(f16, reinterpret_cast<const hwy::float16_t*>(x + i), count - i);
    hn::StoreN(hn::PromoteTo(f32, halves), f32, out + i, count - i);
  }
}

void from_codes(const int8_t* x, float* out, int count) {
  constexpr hn::Rebind<int8_t, hn::ScalableTag<float>> codes;
  for (int i = 0; i < count; i += lanes)
    store(hn::ConvertTo(f32, hn::PromoteTo(i32, hn::LoadU(codes, x + i))), out + i);
}

void center(const float* x, float* out, int count) {
  Floats sum = splat(0);
  for (int i = 0; i < count; i += lanes) sum = hn::Add(sum, hn::LoadN(f32, x + i, count - i));
  const float mean = hn::ReduceSum(f32, sum) / static_cast<float>(count);
  combine(x, x, out, count, [=](Floats y, Floats) HWY_ATTR { return hn::Sub(y, splat(mean)); });
}

// The normal distribution's tail is erfc(|x| / sqrt(2)) / 2, from Abramowitz and Stegun's 7.1.26, to within 1e-7.
HWY_FLATTEN void gelu_erf(const float* x, float* out, int count) {
  combine(x, x, out, count, [](Floats y, Floats) HWY_ATTR {
    const Floats t = hn::Div(splat(1), hn::MulAdd(hn::Abs(y), splat(0.3275911F * 0.70710678F), splat(1)));
    Floats series = splat(1.061405429F / 2);
    SILT_UNROLL
    for (const float coefficient : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) {
      series = hn::MulAdd(series, t, splat(coefficient / 2));
    }
    const Floats tail = hn::Mul(hn::Mul(series, t), flushed_exp(hn::Mul(hn::Mul(y, y), splat(-0.5F))));
    return hn::Mul(y, hn::IfThenElse(hn::Lt(y, splat(0)), tail, hn::Sub(splat(1), tail)));
  });
}

// (1 + tanh(u)) / 2 is sigmoid(2 u).
HWY_FLATTEN void gelu_tanh(const float* x, float* out, int count) {
  combine(x, x, out, count, [](Floats y, Floats) HWY_ATTR {
    constexpr float slope = 1.59576912F;  // 2 sqrt(2 / pi)
    return hn::Mul(y, sigmoid(hn::Mul(y, hn::MulAdd(hn::Mul(y, y), splat(slope * 0.044715F), splat(slope)))));
  });
}

VectorKernels table() {
  return {dot, largest,        exponentiate, add,         scale,      multiply, add_scaled, gate,
          glu, glu_derivative, to_halves,    from_halves, from_codes, center,   gelu_erf,   gelu_tanh};
}

}  // namespace
}  // namespace silt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace silt::cpu {

VectorKernels vector_kernels(int64_t target) { return SILT_CALL_FOR_TARGET(target, table); }

}  // namespace silt::cpu
#endif
