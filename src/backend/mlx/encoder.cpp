// The ops of an encoder: LayerNorm, GELU and bidirectional attention.
#include <cmath>
#include <numbers>

#include "backend/mlx/attention.h"

namespace silt::mlx {
namespace {

Arrays gelu_erf(const Arrays& in) {
  const array x = widen(in[0]);
  return {x * 0.5F * (mx::erf(x / std::numbers::sqrt2_v<float>) + 1.0F)};
}

Arrays gelu_tanh(const Arrays& in) {
  const array x = widen(in[0]);
  return {x * 0.5F * (mx::tanh((x + x * x * x * 0.044715F) * std::sqrt(2 / std::numbers::pi_v<float>)) + 1.0F)};
}

array rotate_halves(const array& heads, const array& rotations) {
  const Arrays x = mx::split(heads, 2, 3);
  const Arrays by = mx::split(rotations, 2, 2);
  return mx::concatenate({x[0] * by[0] - x[1] * by[1], x[1] * by[0] + x[0] * by[1]}, 3);
}

}  // namespace

void run(Run& run, const LayerNorm& op) {
  run.set(op.out, mx::fast::layer_norm(run.floats(op.x), array_of(op.norm.scale), array_of(op.bias), op.norm.epsilon));
}

void run(Run& run, const Gelu& op) {
  run.set(op.out, run.apply(op.form == Gelu::Form::erf ? gelu_erf : gelu_tanh, {run.stored(op.x)})[0]);
}

void run(Run& run, const BidirectionalAttention& op) {
  const auto operand = [&](Value value, Value rotations) {
    const array heads = by_heads(run.stored(value), op.heads);
    return mx::astype(rotations ? rotate_halves(heads, run.floats(rotations)) : heads, run.operand);
  };
  const array queries = operand(op.q, op.rotations);
  const array keys = operand(op.k, op.rotations);
  const array values = operand(op.v, {});
  const array mixed = run.join_spans(token_axis, [&](const Span& span, int first) {
    const auto own = [&](const array& heads) { return slice_axis(heads, token_axis, first, span.rows); };
    return mx::fast::scaled_dot_product_attention(own(queries), own(keys), own(values),
                                                  1 / std::sqrt(static_cast<float>(op.head_size)));
  });
  run.set(op.out, mx::reshape(mx::swapaxes(mixed, 1, 2), {1, run.rows(op.out), -1}));
}

}  // namespace silt::mlx
