// The ops of an encoder: LayerNorm, GELU and bidirectional attention.
#include <algorithm>
#include <numbers>
#include <numeric>

#include "backend/reference/run.h"

namespace silt::reference {
namespace {

Vector rotated_head(const Run& run, const BidirectionalAttention& op, Value value, int row, int head) {
  const Row x = run.part(value, row, head * op.head_size, op.head_size);
  Vector out(x.begin(), x.end());
  const int pairs = op.head_size / 2;
  for (int i = 0; op.rotations && i < pairs; ++i) {
    const double cosine = run.row(op.rotations, row)[i];
    const double sine = run.row(op.rotations, row)[pairs + i];
    out[i] = x[i] * cosine - x[pairs + i] * sine;
    out[pairs + i] = x[pairs + i] * cosine + x[i] * sine;
  }
  return out;
}

void attend_to_span(const Run& run, const BidirectionalAttention& op, int first, int rows, int head) {
  const int column = head * op.head_size;
  std::vector<Vector> keys(rows);
  for (int i = 0; i < rows; ++i) keys[i] = rotated_head(run, op, op.k, first + i, head);
  for (int row = first; row < first + rows; ++row) {
    const Vector query = rotated_head(run, op, op.q, row, head);
    Vector weights(rows);
    for (int i = 0; i < rows; ++i) weights[i] = dot(query, keys[i]) / std::sqrt(static_cast<double>(op.head_size));
    const double largest = std::ranges::max(weights);
    double total = 0;
    for (double& weight : weights) total += weight = std::exp(weight - largest);
    const Row out = run.part(op.out, row, column, op.head_size);
    std::ranges::fill(out, 0);
    for (int i = 0; i < rows; ++i) add_scaled(out, weights[i] / total, run.part(op.v, first + i, column, op.head_size));
  }
}

}  // namespace

void run(const Run& run, const LayerNorm& op) {
  for (int row = 0; row < run.rows(op.x); ++row) {
    const Row x = run.row(op.x, row);
    const double mean = std::accumulate(x.begin(), x.end(), 0.0) / static_cast<double>(x.size());
    Vector centred(x.begin(), x.end());
    for (double& element : centred) element -= mean;
    std::ranges::transform(normalize(centred, op.norm), values_of(op.bias), run.row(op.out, row).begin(), std::plus());
  }
}

void run(const Run& run, const Gelu& op) {
  std::ranges::transform(run.all(op.x), run.all(op.out).begin(), [&](double x) {
    if (op.form == Gelu::Form::erf) return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2;
    return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
  });
}

void run(const Run& run, const BidirectionalAttention& op) {
  run.each_span([&](const Span& span, int first) {
    run.pool.run(op.heads, [&](int head, int /*thread*/) { attend_to_span(run, op, first, span.rows, head); });
  });
}

}  // namespace silt::reference
