#include "backend/mlx/run.h"

#include <mlx/compile.h>
#include <mlx/transforms.h>

namespace silt::mlx {

array Run::scan_spans(int64_t offset, const Arrays& fresh, Keep keep,
                      const std::function<array(int, int, Arrays&)>& advance) {
  return join_spans(row_axis, [&](const Span& span, int first) {
    const auto* before = static_cast<const RecurrentState*>(span.state_in);
    Arrays state = before != nullptr && before->layers.contains(offset) ? before->layers.at(offset) : fresh;
    const auto step = [&](int begin, int end, State* after) {
      array out = advance(first + begin, end - begin, state);
      if (after == nullptr || keep == Keep::nothing) return out;
      static_cast<RecurrentState*>(after)->layers[offset] = state;
      states.insert(states.end(), state.begin(), state.end());
      return out;
    };
    if (span.rollback_state == nullptr) return step(0, span.rows, span.state_out);
    return mx::concatenate(
        {step(0, span.rollback_rows, span.rollback_state), step(span.rollback_rows, span.rows, span.state_out)},
        row_axis);
  });
}

const Arrays& Run::taps_of(const Weight* convolution, int taps) {
  Arrays& parts = constants[convolution];
  const std::vector<float>& all = matrix_of(convolution).values;
  const auto channels = static_cast<int>(all.size()) / taps;
  for (auto tap = static_cast<int>(parts.size()); tap < taps; ++tap) {
    std::vector<float> weights(channels);
    for (int channel = 0; channel < channels; ++channel) weights[channel] = all[channel * taps + tap];
    parts.push_back(make_array(weights, {channels}));
  }
  return parts;
}

Arrays Run::apply(Elementwise function, const Arrays& inputs) const {
  return in_halves() ? mx::compile(function, /*shapeless=*/true)(inputs) : function(inputs);
}

array slice_axis(const array& x, int axis, int first, int count) {
  mx::Shape start(x.ndim(), 0);
  mx::Shape stop = x.shape();
  start[axis] = first;
  stop[axis] = first + count;
  return mx::slice(x, std::move(start), std::move(stop));
}

// MLX's sort is stable.
array top_k_indices(const array& x, int count) {
  return slice_axis(mx::argsort(-x, -1), static_cast<int>(x.ndim()) - 1, 0, count);
}

Arrays sigmoid_gate(const Arrays& in) { return {mx::sigmoid(widen(in[0])) * widen(in[1])}; }

Arrays glu(const Arrays& in) { return {silu(widen(in[0])) * widen(in[1])}; }

void differentiate(Run& run, const std::function<array(const Arrays&)>& function, std::initializer_list<Value> inputs,
                   Value d_out, std::initializer_list<Value> gradients) {
  Arrays primals;
  for (const Value input : inputs) primals.push_back(run.floats(input));
  const Arrays found =
      mx::vjp([&](const Arrays& in) { return Arrays{function(in)}; }, primals, {run.floats(d_out)}).second;
  for (size_t i = 0; i < found.size(); ++i) run.set(gradients.begin()[i], found[i]);
}

}  // namespace silt::mlx
