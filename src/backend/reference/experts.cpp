// The mixture of experts, forward and backward.
#include <algorithm>

#include "backend/reference/run.h"

namespace silt::reference {
namespace {

Vector multiply(const Weight* weight, int first_row, int rows, ConstRow x) {
  Vector out(rows);
  for (int row = 0; row < rows; ++row) out[row] = dot(matrix_row(weight, first_row + row), x);
  return out;
}

void add_transposed(const Weight* weight, int first_row, ConstRow d_out, Row d_x) {
  for (int row = 0; row < std::ssize(d_out); ++row) add_scaled(d_x, d_out[row], matrix_row(weight, first_row + row));
}

// One expert on one row.
struct Expert {
  Vector gate;
  Vector up;
  Vector hidden;

  Expert(const Experts& op, int expert, ConstRow x)
      : gate(multiply(op.gate, op.gate_row(expert), op.hidden(), x)),
        up(multiply(op.up, op.up_row(expert), op.hidden(), x)),
        hidden(op.hidden()) {
    for (int i = 0; i < op.hidden(); ++i) hidden[i] = silu(gate[i]) * up[i];
  }
};

// By expert; 0 for those that take no part in it.
Vector softmax(const Run& run, const Experts& op, int row) {
  const Row logits = run.row(op.logits, row);
  const Row choices = run.row(op.choices, row);
  Vector p(logits.size());
  double total = 0;
  for (int expert = 0; expert < std::ssize(p); ++expert) {
    if (op.normalized && std::ranges::count(choices, expert) == 0) continue;
    total += p[expert] = std::exp(logits[expert] - logits[static_cast<size_t>(choices[0])]);
  }
  for (double& weight : p) weight /= total;
  return p;
}

}  // namespace

void run(const Run& run, const Experts& op) {
  run.pool.run(run.rows(op.x), [&](int row, int /*thread*/) {
    const std::vector<int> choices = top_k_indices(run.row(op.logits, row), op.used);
    std::ranges::copy(choices, run.row(op.choices, row).begin());
    const Vector p = softmax(run, op, row);
    const Row out = run.row(op.out, row);
    std::ranges::fill(out, 0);
    if (op.residual) add_scaled(out, 1, run.row(op.residual, row));
    for (const int expert : choices) {
      const Expert activations(op, expert, run.row(op.x, row));
      add_scaled(out, p[expert], multiply(op.down, op.down_row(expert), run.graph.width(op.out), activations.hidden));
    }
  });
}

void run(const Run& run, const ExpertsBackward& op) {
  const Experts& forward = op.forward;
  for (const Value gradient : {op.d_x, op.d_logits}) std::ranges::fill(run.all(gradient), 0);
  run.pool.run(run.rows(op.d_x), [&](int row, int /*thread*/) {
    const Vector p = softmax(run, forward, row);
    const Row d_logits = run.row(op.d_logits, row);
    for (const double choice : run.row(forward.choices, row)) {
      const auto expert = static_cast<int>(choice);
      const Expert activations(forward, expert, run.row(forward.x, row));
      Vector d_hidden(forward.hidden());
      add_transposed(forward.down, forward.down_row(expert), run.row(op.d_out, row), d_hidden);
      const double slope = p[expert] * dot(d_hidden, activations.hidden);
      d_logits[expert] += slope;
      add_scaled(d_logits, -slope, p);

      Vector d_gate(forward.hidden());
      Vector d_up(forward.hidden());
      for (int i = 0; i < forward.hidden(); ++i) {
        d_gate[i] = p[expert] * d_hidden[i] * activations.up[i] * silu_derivative(activations.gate[i]);
        d_up[i] = p[expert] * d_hidden[i] * silu(activations.gate[i]);
      }
      add_transposed(forward.gate, forward.gate_row(expert), d_gate, run.row(op.d_x, row));
      add_transposed(forward.up, forward.up_row(expert), d_up, run.row(op.d_x, row));
    }
  });
}

}  // namespace silt::reference
