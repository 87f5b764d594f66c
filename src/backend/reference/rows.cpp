// Elementwise and row-wise ops.
#include <algorithm>
#include <numeric>

#include "backend/reference/run.h"
#include "backend/sampling.h"

namespace silt::reference {

double dot(ConstRow a, ConstRow b) {
  constexpr size_t lanes = 8;  // separate sums, which the compiler may keep in vectors
  std::array<double, lanes> sums{};
  size_t i = 0;
  for (; i + lanes <= a.size(); i += lanes) {
#pragma GCC unroll 8
    for (size_t lane = 0; lane < lanes; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  double sum = 0;
  for (; i < a.size(); ++i) sum += a[i] * b[i];
  for (const double part : sums) sum += part;
  return sum;
}

void add_scaled(Row to, double scale, ConstRow from) {
  for (size_t i = 0; i < to.size(); ++i) to[i] += scale * from[i];
}

std::vector<int> top_k_indices(ConstRow values, int count) {
  std::vector<int> indices(values.size());
  std::iota(indices.begin(), indices.end(), 0);
  std::ranges::stable_sort(indices, [&](int a, int b) { return std::strong_order(values[a], values[b]) > 0; });
  indices.resize(std::min<size_t>(count, indices.size()));
  return indices;
}

namespace {

double inverse_rms(ConstRow x, Norm norm) {
  return 1 / std::sqrt(dot(x, x) / static_cast<double>(x.size()) + norm.epsilon);
}

}  // namespace

Vector normalize(ConstRow x, Norm norm, size_t first) {
  const double factor = inverse_rms(x, norm);
  Vector out(x.size());
  for (size_t i = 0; i < x.size(); ++i) out[i] = x[i] * factor * values_of(norm.scale)[first + i];
  return out;
}

Vector normalize_backward(ConstRow x, Norm norm, ConstRow d_out, size_t first) {
  const double factor = inverse_rms(x, norm);
  Vector d_x(x.size());
  for (size_t i = 0; i < x.size(); ++i) d_x[i] = d_out[i] * factor * values_of(norm.scale)[first + i];
  add_scaled(d_x, -dot(d_x, x) * factor * factor / static_cast<double>(x.size()), x);
  return d_x;
}

void run(const Run& run, const RmsNorm& op) {
  for (int row = 0; row < run.rows(op.x); ++row) {
    std::ranges::copy(normalize(run.row(op.x, row), op.norm), run.row(op.out, row).begin());
  }
}

void run(const Run& run, const RmsNormBackward& op) {
  for (int row = 0; row < run.rows(op.x); ++row) {
    const Vector d_x = normalize_backward(run.row(op.x, row), op.norm, run.row(op.d_out, row));
    std::ranges::copy(d_x, run.row(op.d_x, row).begin());
  }
}

void run(const Run& run, const Glu& op) {
  std::ranges::transform(run.all(op.gate), run.all(op.up), run.all(op.out).begin(),
                         [](double gate, double up) { return silu(gate) * up; });
}

void run(const Run& run, const GluBackward& op) {
  const Row gate = run.all(op.gate);
  const Row up = run.all(op.up);
  const Row d_out = run.all(op.d_out);
  const Row d_gate = run.all(op.d_gate);
  const Row d_up = run.all(op.d_up);
  for (size_t i = 0; i < gate.size(); ++i) {
    d_gate[i] = d_out[i] * up[i] * silu_derivative(gate[i]);
    d_up[i] = d_out[i] * silu(gate[i]);
  }
}

void run(const Run& run, const Add& op) {
  std::ranges::transform(run.all(op.a), run.all(op.b), run.all(op.out).begin(), std::plus{});
}

void run(const Run& run, const Select& op) {
  for (int row = 0; row < run.rows(op.out); ++row) {
    std::copy_n(run.row(op.x, run.batch.outputs[row]).data(), run.graph.width(op.out), run.row(op.out, row).begin());
  }
}

void run(const Run& run, const SelectBackward& op) {
  std::ranges::fill(run.all(op.d_x), 0);
  for (int row = 0; row < run.rows(op.d_out); ++row) {
    std::ranges::copy(run.row(op.d_out, row), run.row(op.d_x, run.batch.outputs[row]).begin());
  }
}

void run(const Run& run, const Sample& op) {
  for (int row = 0; row < std::ssize(run.batch.sampling); ++row) {
    const Row logits = run.part(op.logits, row, 0, op.vocabulary);
    run.sampled.push_back(sample_token(std::vector<float>(logits.begin(), logits.end()), run.batch.sampling[row]));
  }
}

void run(const Run& run, const CrossEntropy& op) {
  std::ranges::fill(run.all(op.gradient), 0);
  for (int row = 0; row < run.rows(op.logits); ++row) {
    const Target& target = run.batch.targets[row];
    const Row logits = run.part(op.logits, row, 0, op.vocabulary);
    const Row gradient = run.part(op.gradient, row, 0, op.vocabulary);
    const double largest = std::ranges::max(logits);
    double total = 0;
    for (const double logit : logits) total += std::exp(logit - largest);
    const auto log_q = [&](size_t token) { return logits[token] - largest - std::log(total); };

    for (size_t token = 0; token < logits.size(); ++token) gradient[token] = std::exp(log_q(token));
    for (const Target::Entry& entry : target.entries) gradient[entry.token] = 0;
    double others = 0;
    for (const double q : gradient) others += q;

    double loss = 0;
    if (target.rest > 0) {
      loss -= target.rest * std::log(others);
      for (double& q : gradient) q *= 1 - target.rest / others;
    }
    for (const auto [token, probability] : target.entries) {
      loss -= probability * log_q(token);
      gradient[token] = std::exp(log_q(token)) - probability;
    }
    for (double& slope : gradient) slope *= target.weight;
    run.row(op.loss, row)[0] = target.weight * loss;
  }
}

}  // namespace silt::reference
