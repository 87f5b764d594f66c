// Elementwise and row-wise ops.
#include <limits>

#include "backend/mlx/run.h"

namespace silt::mlx {
namespace {

array output_rows(const Run& run) {
  return make_array(run.batch.outputs, {1, static_cast<int>(run.batch.outputs.size()), 1});
}

// Each token's target probability, or -1 if it is not listed.
array listed_probabilities(const Batch& batch, int vocabulary) {
  const auto rows = static_cast<int>(batch.targets.size());
  std::vector<int32_t> tokens(rows * Sampling::max_alternatives, vocabulary);  // a spare column takes the padding
  std::vector<float> probabilities(tokens.size());
  for (int row = 0; row < rows; ++row) {
    int at = row * Sampling::max_alternatives;
    for (const Target::Entry& entry : batch.targets[row].entries) {
      tokens[at] = entry.token;
      probabilities[at++] = entry.probability;
    }
  }
  const mx::Shape shape{1, rows, Sampling::max_alternatives};
  const array all = mx::put_along_axis(mx::full({1, rows, vocabulary + 1}, -1.0F), make_array(tokens, shape),
                                       make_array(probabilities, shape), 2);
  return slice_axis(all, 2, 0, vocabulary);
}

array by_target(const Batch& batch, float Target::* field) {
  std::vector<float> numbers;
  numbers.reserve(batch.targets.size());
  for (const Target& target : batch.targets) numbers.push_back(target.*field);
  return make_array(numbers, {1, static_cast<int>(numbers.size()), 1});
}

}  // namespace

void run(Run& run, const RmsNorm& op) { run.set(op.out, normalize(run.stored(op.x), op.norm)); }

void run(Run& run, const RmsNormBackward& op) {
  differentiate(run, [&](const Arrays& in) { return normalize(in[0], op.norm); }, {op.x}, op.d_out, {op.d_x});
}

void run(Run& run, const Glu& op) { run.set_gated<glu>(op.out, {run.stored(op.gate), run.stored(op.up)}); }

void run(Run& run, const GluBackward& op) {
  differentiate(run, [](const Arrays& in) { return glu(in)[0]; }, {op.gate, op.up}, op.d_out, {op.d_gate, op.d_up});
}

void run(Run& run, const Add& op) { run.set(op.out, run.floats(op.a) + run.floats(op.b)); }

void run(Run& run, const Select& op) {
  const int joined = run.graph.width(op.out) / run.graph.width(op.x);
  const array x = joined == 1 ? run.stored(op.x) : mx::reshape(run.stored(op.x), {1, -1, run.graph.width(op.out)});
  const array rows = joined == 1 ? output_rows(run) : mx::floor_divide(output_rows(run), array(joined));
  run.set(op.out, run.rows(op.out) * joined == run.rows(op.x) ? x : mx::take_along_axis(x, rows, row_axis));
}

void run(Run& run, const SelectBackward& op) {
  const array zeros = mx::zeros({1, run.rows(op.d_x), run.graph.width(op.d_x)});
  run.set(op.d_x, run.batch.outputs.empty()
                      ? zeros
                      : mx::put_along_axis(zeros, output_rows(run), run.floats(op.d_out), row_axis));
}

void run(Run& run, const Pocket& op) {
  const array normed = op.norm ? normalize(run.stored(op.x), *op.norm) : run.floats(op.x);
  run.set(op.out, run.join_spans(row_axis, [&](const Span& span, int first) {
    array residual = slice_axis(run.floats(op.residual), row_axis, first, span.rows);
    const NeuronRange seen = span.pocket[op.slot];
    if (seen.neurons == nullptr || seen.begin == seen.end) return residual;
    const auto part = [&](int index) {
      return slice_axis(static_cast<const StoredNeurons*>(seen.neurons)->gate_up_down[index], 0, seen.begin,
                        seen.end - seen.begin);
    };
    const array u = slice_axis(normed, row_axis, first, span.rows);
    const array active =
        run.apply(glu, {mx::matmul(u, mx::transpose(part(0))), mx::matmul(u, mx::transpose(part(1)))})[0];
    return residual + mx::matmul(active, part(2));
  }));
}

void run(Run& run, const CrossEntropy& op) {
  const array logits = slice_axis(run.floats(op.logits), 2, 0, op.vocabulary);
  const array log_q = logits - mx::logsumexp(logits, 2, true);
  const array listed = listed_probabilities(run.batch, op.vocabulary);
  const array p = mx::maximum(listed, array(0.0F));
  const array log_q_unlisted = mx::where(listed < 0.0F, log_q, array(std::numeric_limits<float>::lowest()));
  const array log_q_rest = mx::logsumexp(log_q_unlisted, 2, true);
  const array rest = by_target(run.batch, &Target::rest);
  const array weight = by_target(run.batch, &Target::weight);
  run.set(op.loss, -weight * (mx::sum(p * log_q, 2, true) + rest * log_q_rest));
  const array gradient = weight * (mx::exp(log_q) - p - rest * mx::exp(log_q_unlisted - log_q_rest));
  run.set(op.gradient, mx::pad(gradient, {{0, 0}, {0, 0}, {0, run.graph.width(op.gradient) - op.vocabulary}}));
}

}  // namespace silt::mlx
