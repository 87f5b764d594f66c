// The convolution and the recurrence of Gated DeltaNet.
#include "backend/cpu/kernels.h"
#include "backend/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/delta_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace silt::cpu::HWY_NAMESPACE {
namespace {

constexpr int taps = 4;
constexpr int max_channels = 128;

void convolve(const float* const* inputs, int rows, const float* weights, int channels, bool with_silu, float* out) {
  Floats by_tap[max_channels / lanes][taps];
  for (int v = 0; v < channels / lanes; ++v) {
    hn::LoadInterleaved4(f32, weights + v * lanes * taps, by_tap[v][0], by_tap[v][1], by_tap[v][2], by_tap[v][3]);
  }
  for (int row = 0; row < rows; ++row, out += channels) {
    for (int v = 0; v < channels / lanes; ++v) {
      Floats sum = splat(0);
      SILT_UNROLL
      for (int tap = 0; tap < taps; ++tap) sum = hn::MulAdd(by_tap[v][tap], load(inputs[row + tap] + v * lanes), sum);
      store(with_silu ? silu(sum) : sum, out + v * lanes);
    }
  }
}

int strip(int value_size) { return value_size % (4 * lanes) == 0 ? 4 * lanes : lanes; }

// A strip of the state matrix stays in the L1 cache for all rows. The output is computed from the old state, as decay *
// (S q) + (q . k) * write, so that S q and S k share one pass.
template <int vectors>
void advance_strip(const DeltaRule& rule, int column) {
  constexpr int width = vectors * lanes;
  const int key_size = rule.key_size;
  const float* before = rule.before + column * key_size;
  float* after = rule.after + column * key_size;
  for (int row = 0; row < rule.rows; ++row, before = after) {
    const float* q = rule.q + row * key_size;
    const float* k = rule.k + row * key_size;
    const DeltaGates gates = rule.gates[row];
    const Floats decay = splat(gates.decay);
    Floats by_q[vectors];
    Floats by_k[vectors];
    SILT_UNROLL
    for (int v = 0; v < vectors; ++v) by_q[v] = by_k[v] = splat(0);
    for (int i = 0; i < key_size; ++i) {
      SILT_UNROLL
      for (int v = 0; v < vectors; ++v) {
        const Floats element = load(before + i * width + v * lanes);
        by_q[v] = hn::MulAdd(element, splat(q[i]), by_q[v]);
        by_k[v] = hn::MulAdd(element, splat(k[i]), by_k[v]);
      }
    }
    Floats write[vectors];
    SILT_UNROLL
    for (int v = 0; v < vectors; ++v) {
      const Floats value = load(rule.v + row * rule.value_size + column + v * lanes);
      write[v] = hn::Mul(splat(gates.beta), hn::NegMulAdd(decay, by_k[v], value));
      store(hn::MulAdd(write[v], splat(gates.q_dot_k), hn::Mul(decay, by_q[v])),
            rule.out + row * rule.out_stride + column + v * lanes);
    }
    for (int i = 0; i < key_size; ++i) {
      const Floats key = splat(k[i]);
      SILT_UNROLL
      for (int v = 0; v < vectors; ++v) {
        const int at = i * width + v * lanes;
        store(hn::MulAdd(write[v], key, hn::Mul(decay, load(before + at))), after + at);
      }
    }
  }
}

void advance(const DeltaRule& rule) {
  const int width = strip(rule.value_size);
  for (int column = 0; column < rule.value_size; column += width) {
    width == lanes ? advance_strip<1>(rule, column) : advance_strip<4>(rule, column);
  }
}

DeltaKernels table() { return {convolve, strip, advance}; }

}  // namespace
}  // namespace silt::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace silt::cpu {

DeltaKernels delta_kernels(int64_t target) { return SILT_CALL_FOR_TARGET(target, table); }

}  // namespace silt::cpu
#endif
