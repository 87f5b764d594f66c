// Gated DeltaNet, forward and backward. A layer's part of a state is the convolution's last inputs, oldest first, and
// then the matrices [1, value_heads, value_size, key_size], with the heads in the grouped order that MLX takes.
#include <cmath>

#include "backend/mlx/run.h"

namespace silt::mlx {
namespace {

constexpr int taps = DeltaNet::taps;
constexpr int past = taps - 1;
constexpr float l2_epsilon = 1e-6F;

// The scales that make an RMS norm the L2 norm of a query, and of a key.
const Arrays& l2_norm_scales(Run& run, const DeltaNet& op) {
  Arrays& scales = run.constants[op.decay];
  if (!scales.empty()) return scales;
  const auto size = static_cast<float>(op.key_size);
  for (const float scale : {1 / size, 1 / std::sqrt(size)}) {
    scales.push_back(make_array(std::vector<float>(op.key_size, scale), {op.key_size}));
  }
  return scales;
}

// The inputs are each tap's input, and then the taps' weights. A chain of sums would be deeper than MLX fuses.
Arrays convolve(const Arrays& in) {
  static_assert(taps == 4);
  const auto term = [&](int tap) { return widen(in[tap]) * in[taps + tap]; };
  return {silu((term(0) + term(1)) + (term(2) + term(3)))};
}

// From a, b, dt_bias and decay to the decay factor and beta.
Arrays gates(const Arrays& in) {
  return {mx::exp(in[3] * mx::logaddexp(widen(in[0]) + in[2], array(0.0F))), mx::sigmoid(widen(in[1]))};
}

// Value heads that lie as [outer, inner] come to lie as [inner, outer]. Metal's kernel exists only for the real counts
// of key heads, so the keys cannot be repeated instead.
array transpose_heads(const DeltaNet& op, const array& x, int outer) {
  if (op.order == HeadOrder::grouped || outer == 1 || outer == op.value_heads) return x;
  const array parts = mx::reshape(x, {1, x.shape(row_axis), outer, op.value_heads / outer, -1});
  return mx::reshape(mx::swapaxes(parts, 2, 3), x.shape());
}

Arrays fresh_state(const DeltaNet& op, mx::Dtype input_type) {
  Arrays zeros(past, mx::zeros({1, 1, op.channels()}, input_type));
  zeros.push_back(mx::zeros({1, op.value_heads, op.value_size, op.key_size}));
  return zeros;
}

// Returns each tap's input, and advances the conv state in `state`.
Arrays shift_window(const array& qkv, Arrays& state) {
  const int rows = qkv.shape(row_axis);
  Arrays tap_inputs(state.begin(), state.begin() + past);
  tap_inputs.push_back(qkv);
  if (rows == 1) {
    std::copy_n(tap_inputs.begin() + 1, past, state.begin());
    return tap_inputs;
  }
  const array joined = mx::concatenate(tap_inputs, row_axis);
  for (int tap = 0; tap < taps; ++tap) tap_inputs[tap] = slice_axis(joined, row_axis, tap, rows);
  for (int tap = 0; tap < past; ++tap) state[tap] = mx::contiguous(slice_axis(joined, row_axis, rows + tap, 1));
  return tap_inputs;
}

// Advances `state` over some rows of qkv, z, a and b, and returns the outputs before their norm.
array advance(Run& run, const DeltaNet& op, const Arrays& in, int first, int rows, Arrays& state) {
  const auto input = [&](int index) { return slice_axis(in[index], row_axis, first, rows); };
  const Arrays& weights = run.taps_of(op.convolution, taps);
  Arrays operands = shift_window(input(0), state);
  operands.insert(operands.end(), weights.begin(), weights.end());
  const int keys = op.key_heads * op.key_size;
  const Arrays qkv = mx::split(run.apply(convolve, operands)[0], mx::Shape{keys, 2 * keys}, 2);
  const auto l2_normalize = [&](int index) {
    return mx::fast::rms_norm(mx::reshape(qkv[index], {1, rows, op.key_heads, op.key_size}),
                              l2_norm_scales(run, op)[index], l2_epsilon / static_cast<float>(op.key_size));
  };
  const auto grouped = [&](const array& x) { return transpose_heads(op, x, op.value_heads / op.key_heads); };
  const array v = grouped(mx::reshape(qkv[2], {1, rows, op.value_heads, op.value_size}));
  const Arrays gate = run.apply(gates, {input(2), input(3), array_of(op.dt_bias), array_of(op.decay)});
  const Arrays after = mx::fast::gated_delta_update(l2_normalize(0), l2_normalize(1), v, grouped(gate[0]),
                                                    grouped(gate[1]), state[past]);
  state[past] = after[1];
  return after[0];
}

// Returns the output's gate and the gated value.
Arrays over_spans(Run& run, const DeltaNet& op, const Arrays& in, Run::Keep keep) {
  const array output =
      run.scan_spans(op.state_offset, fresh_state(op, in[0].dtype()), keep,
                     [&](int first, int rows, Arrays& state) { return advance(run, op, in, first, rows, state); });
  return {in[1], mx::reshape(transpose_heads(op, normalize(output, op.norm), op.key_heads), in[1].shape())};
}

}  // namespace

void run(Run& run, const DeltaNet& op) {
  const Arrays in{run.stored(op.qkv), run.stored(op.z), run.stored(op.a), run.stored(op.b)};
  const Arrays found = over_spans(run, op, in, Run::Keep::states);
  op.sigmoid_gate ? run.set_gated<sigmoid_gate>(op.out, found) : run.set_gated<glu>(op.out, found);
}

void run(Run& run, const DeltaNetBackward& op) {
  const DeltaNet& forward = op.forward;
  const Elementwise gate = forward.sigmoid_gate ? sigmoid_gate : glu;
  differentiate(run,
                [&](const Arrays& in) { return run.apply(gate, over_spans(run, forward, in, Run::Keep::nothing))[0]; },
                {forward.qkv, forward.z, forward.a, forward.b}, op.d_out, {op.d_qkv, op.d_z, op.d_a, op.d_b});
}

}  // namespace silt::mlx
