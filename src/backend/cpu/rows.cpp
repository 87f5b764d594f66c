// Elementwise and row-wise ops.
#include <cmath>

#include "backend/cpu/run.h"
#include "backend/sampling.h"

namespace silt::cpu {
namespace {

// Returns the loss. The tokens that are not listed are summed apart, so that they keep their precision.
float cross_entropy(const Kernels& kernels, const float* logits, int vocabulary, const Target& target,
                    float* gradient) {
  std::copy_n(logits, vocabulary, gradient);
  for (const Target::Entry& entry : target.entries) gradient[entry.token] = -INFINITY;
  const bool has_others = std::ssize(target.entries) < vocabulary;
  const float shift = has_others ? kernels.largest(gradient, vocabulary) : 0;
  const double others = kernels.exponentiate(gradient, shift, vocabulary);
  const double largest = kernels.largest(logits, vocabulary);
  const double log_others = std::log(others) + shift;
  double total = std::exp(log_others - largest);
  for (const Target::Entry& entry : target.entries) total += std::exp(logits[entry.token] - largest);
  const double log_total = std::log(total) + largest;

  double loss = target.rest > 0 ? -target.rest * (log_others - log_total) : 0;
  const double factor = has_others ? (std::exp(log_others - log_total) - target.rest) / others : 0;
  kernels.scale(gradient, static_cast<float>(target.weight * factor), gradient, vocabulary);
  for (const auto [token, probability] : target.entries) {
    loss -= probability * (logits[token] - log_total);
    gradient[token] = static_cast<float>(target.weight * (std::exp(logits[token] - log_total) - probability));
  }
  return static_cast<float>(target.weight * loss);
}

}  // namespace

void Run::normalize(const float* x, Norm norm, float* out, int count) const {
  kernels.multiply(x, values_of(norm.scale), inverse_rms(kernels, x, norm, count), out, count);
}

void Run::normalize_backward(const float* x, Norm norm, const float* d_out, float* d_x, int count) const {
  const float factor = inverse_rms(kernels, x, norm, count);
  kernels.multiply(d_out, values_of(norm.scale), factor, d_x, count);
  kernels.add_scaled(d_x, -kernels.dot(d_x, x, count) * factor * factor / static_cast<float>(count), x, count);
}

void run(const Run& run, const Embed& op) {
  run.each_row(op.out, [&](int row, int /*thread*/) {
    read_row(matrix_of(op.table), run.batch.tokens[row], run.kernels.floats.lanes, run.row(op.out, row));
  });
  for (const GivenRows& given : run.batch.embedded) std::ranges::copy(given.values, run.row(op.out, given.first_row));
}

void run(const Run& run, const RmsNorm& op) {
  run.each_row(op.x, [&](int row, int /*thread*/) {
    run.normalize(run.row(op.x, row), op.norm, run.row(op.out, row), run.width(op.x));
  });
}

void run(const Run& run, const RmsNormBackward& op) {
  run.each_row(op.x, [&](int row, int /*thread*/) {
    run.normalize_backward(run.row(op.x, row), op.norm, run.row(op.d_out, row), run.row(op.d_x, row), run.width(op.x));
  });
}

void run(const Run& run, const Glu& op) {
  run.each_row(op.out, [&](int row, int /*thread*/) {
    run.kernels.glu(run.row(op.gate, row), run.row(op.up, row), run.row(op.out, row), run.width(op.out));
  });
}

void run(const Run& run, const GluBackward& op) {
  const int width = run.width(op.gate);
  run.each_row(op.gate, [&](int row, int /*thread*/) {
    float* d_gate = run.row(op.d_gate, row);
    run.kernels.glu_derivative(run.row(op.gate, row), run.row(op.up, row), d_gate, width);
    run.kernels.multiply(d_gate, run.row(op.d_out, row), 1, d_gate, width);
    run.kernels.glu(run.row(op.gate, row), run.row(op.d_out, row), run.row(op.d_up, row), width);
  });
}

void run(const Run& run, const Add& op) {
  run.each_row(op.out, [&](int row, int /*thread*/) {
    run.kernels.add(run.row(op.a, row), run.row(op.b, row), run.row(op.out, row), run.width(op.out));
  });
}

void run(const Run& run, const Select& op) {
  run.each_row(op.out, [&](int row, int /*thread*/) {
    std::copy_n(run.row(op.x, run.batch.outputs[row]), run.width(op.out), run.row(op.out, row));
  });
}

void run(const Run& run, const SelectBackward& op) {
  std::fill(run.row(op.d_x, 0), run.row(op.d_x, run.rows(op.d_x)), 0.0F);
  run.each_row(op.d_out, [&](int row, int /*thread*/) {
    std::copy_n(run.row(op.d_out, row), run.width(op.d_x), run.row(op.d_x, run.batch.outputs[row]));
  });
}

void run(const Run& run, const Sample& op) {
  run.sampled.resize(run.batch.sampling.size());
  run.pool.run(static_cast<int>(run.sampled.size()), [&](int row, int /*thread*/) {
    run.sampled[row] =
        sample_token({run.row(op.logits, row), static_cast<size_t>(op.vocabulary)}, run.batch.sampling[row]);
  });
}

void run(const Run& run, const CrossEntropy& op) {
  run.pool.run(run.rows(op.logits), [&](int row, int /*thread*/) {
    float* gradient = run.row(op.gradient, row);
    *run.row(op.loss, row) =
        cross_entropy(run.kernels, run.row(op.logits, row), op.vocabulary, run.batch.targets[row], gradient);
    std::fill(gradient + op.vocabulary, gradient + run.width(op.gradient), 0.0F);
  });
}

}  // namespace silt::cpu
