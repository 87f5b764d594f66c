// Mixture of experts. Rows are grouped by expert, and each expert runs as a small dense MLP on its rows. A row's terms
// are summed in the order of the expert indices, so the result is batch-invariant.
#include <cmath>
#include <numeric>

#include "backend/cpu/run.h"

namespace silt::cpu {
namespace {

void route(const Run& run, const Experts& op, int row) {
  const float* logits = run.row(op.logits, row);
  std::array<int, Experts::max_experts> order;
  const std::span all = std::span(order).first(run.width(op.logits));
  std::iota(all.begin(), all.end(), 0);
  std::ranges::partial_sort(all, all.begin() + op.used, [&](int a, int b) {
    const auto ordering = std::strong_order(logits[a], logits[b]);
    return ordering == 0 ? a < b : ordering > 0;
  });
  std::copy_n(all.begin(), op.used, run.row(op.choices, row));
}

// A row's routing weights.
class Softmax {
 public:
  Softmax(const Run& run, const Experts& op, int row) : logits_(run.row(op.logits, row)) {
    const float* choices = run.row(op.choices, row);
    largest_ = logits_[static_cast<int>(choices[0])];
    for (int i = 0; i < (op.normalized ? op.used : run.width(op.logits)); ++i) {
      total_ += std::exp(logits_[op.normalized ? static_cast<int>(choices[i]) : i] - largest_);
    }
  }

  float operator[](int expert) const { return std::exp(logits_[expert] - largest_) / total_; }

 private:
  const float* logits_;
  float largest_;
  float total_ = 0;
};

// A (row, expert) pair.
struct Assignment {
  int expert;
  int row;
  float weight;
};

// Calls body(the assignments to one expert) for each expert that has any.
template <class Body>
void each_expert(const Run& run, const Experts& op, const Body& body) {
  std::vector<Assignment> assignments;
  for (int row = 0; row < run.rows(op.x); ++row) {
    const Softmax softmax(run, op, row);
    for (const float choice : std::span(run.row(op.choices, row), op.used)) {
      assignments.push_back({static_cast<int>(choice), row, softmax[static_cast<int>(choice)]});
    }
  }
  std::ranges::stable_sort(assignments, {}, &Assignment::expert);
  for (auto first = assignments.begin(); first != assignments.end();) {
    const auto end = std::ranges::upper_bound(assignments, first->expert, {}, &Assignment::expert);
    body(std::span<const Assignment>(first, end));
    first = end;
  }
}

// One expert's matrices, and values for the dense ops to work on.
class ExpertMlp {
 public:
  ExpertMlp(const Run& outer, const Experts& op) : outer_(outer), op_(op) {
    const int width = outer.width(op.x);
    for (Value* value : {&x, &y}) *value = make_value(width);
    for (Value* value : {&gates, &ups, &hidden, &d_hidden, &d_gates, &d_ups}) *value = make_value(op.hidden());
    arena_ = outer.workspace.expert.get(plan_.size);
  }

  // Gathers the assigned rows into x.
  Run start(std::span<const Assignment> assignments) {
    const int expert = assignments.front().expert;
    view(op_.gate, op_.gate_row(expert), op_.hidden(), gate);
    view(op_.up, op_.up_row(expert), op_.hidden(), up);
    view(op_.down, op_.down_row(expert), op_.gate->columns, down);
    first_rows_ = {0, static_cast<int>(assignments.size())};
    const Run inner{graph_,         plan_,       arena_,           outer_.batch,  first_rows_,
                    outer_.kernels, outer_.pool, outer_.workspace, outer_.sampled};
    gather(inner, assignments, op_.x, x);
    return inner;
  }

  void gather(const Run& inner, std::span<const Assignment> assignments, Value from, Value to) const {
    inner.each_row(to, [&](int row, int /*thread*/) {
      std::copy_n(outer_.row(from, assignments[row].row), outer_.width(from), inner.row(to, row));
    });
  }

  void scatter(const Run& inner, std::span<const Assignment> assignments, Value from, Value to) const {
    inner.each_row(from, [&](int row, int /*thread*/) {
      const Assignment& assignment = assignments[row];
      inner.kernels.add_scaled(outer_.row(to, assignment.row), assignment.weight, inner.row(from, row),
                               inner.width(from));
    });
  }

  Matrix gate, up, down;
  Value x, y, gates, ups, hidden, d_hidden, d_gates, d_ups;

 private:
  Value make_value(int width) {
    plan_.offsets.push_back(plan_.size);
    plan_.size += int64_t{outer_.rows(op_.x)} * width;
    return graph_.make_value({Rows::tokens, width});
  }

  static void view(const Weight* all, int first_row, int rows, Matrix& part) {
    const Matrix& whole = matrix_of(all);
    part.type = whole.type;
    part.rows = rows;
    part.columns = whole.columns;
    const size_t row_bytes = byte_count(whole.type, whole.columns);
    if (whole.panels) {
      part.panels = Memory(whole.panels, whole.panels.get() + first_row * row_bytes);
    } else {
      part.table = {.type = whole.type,
                    .shape = {rows, whole.columns},
                    .bytes = whole.table.bytes.subspan(first_row * row_bytes, rows * row_bytes)};
    }
  }

  const Run& outer_;
  const Experts& op_;
  Graph graph_;
  MemoryPlan plan_;
  float* arena_;
  std::array<int, 2> first_rows_{};
};

}  // namespace

void run(const Run& run, const Experts& op) {
  run.each_row(op.x, [&](int row, int /*thread*/) {
    route(run, op, row);
    if (op.residual) {
      std::copy_n(run.row(op.residual, row), run.width(op.out), run.row(op.out, row));
    } else {
      std::fill_n(run.row(op.out, row), run.width(op.out), 0.0F);
    }
  });
  ExpertMlp mlp(run, op);
  const Linear first{.x = mlp.x, .segments = {{&mlp.gate}, {&mlp.up}}, .glu = mlp.hidden};
  const Linear second{.x = mlp.hidden, .segments = {{.weight = &mlp.down, .out = mlp.y}}};
  each_expert(run, op, [&](std::span<const Assignment> assignments) {
    const Run inner = mlp.start(assignments);
    cpu::run(inner, first);
    cpu::run(inner, second);
    mlp.scatter(inner, assignments, mlp.y, op.out);
  });
}

void run(const Run& run, const ExpertsBackward& op) {
  const Experts& forward = op.forward;
  const int rows = run.rows(op.d_x);
  for (const Value gradient : {op.d_x, op.d_logits}) {
    std::fill_n(run.row(gradient, 0), int64_t{rows} * run.width(gradient), 0.0F);
  }
  ExpertMlp mlp(run, forward);
  each_expert(run, forward, [&](std::span<const Assignment> assignments) {
    const Run inner = mlp.start(assignments);
    mlp.gather(inner, assignments, op.d_out, mlp.y);
    cpu::run(inner, Linear{mlp.x, {{&mlp.gate, nullptr, mlp.gates}, {&mlp.up, nullptr, mlp.ups}}});
    cpu::run(inner, Glu{mlp.gates, mlp.ups, mlp.hidden});
    cpu::run(inner, LinearBackward{{{&mlp.down, mlp.y}}, mlp.d_hidden});
    cpu::run(inner, GluBackward{mlp.gates, mlp.ups, mlp.d_hidden, mlp.d_gates, mlp.d_ups});
    cpu::run(inner, LinearBackward{{{&mlp.gate, mlp.d_gates}, {&mlp.up, mlp.d_ups}}, mlp.x});
    mlp.scatter(inner, assignments, mlp.x, op.d_x);
    for (int row = 0; const Assignment& assignment : assignments) {
      const float d_weight =
          run.kernels.dot(inner.row(mlp.hidden, row), inner.row(mlp.d_hidden, row), forward.hidden());
      run.row(op.d_logits, assignment.row)[assignment.expert] = assignment.weight * d_weight;
      ++row;
    }
  });
  run.each_row(op.d_x, [&](int row, int /*thread*/) {
    const Softmax softmax(run, forward, row);
    const std::span d_logits(run.row(op.d_logits, row), run.width(op.d_logits));
    const float mean = std::accumulate(d_logits.begin(), d_logits.end(), 0.0F);
    for (int i = 0; i < (forward.normalized ? forward.used : std::ssize(d_logits)); ++i) {
      const int expert = forward.normalized ? static_cast<int>(run.row(forward.choices, row)[i]) : i;
      d_logits[expert] -= mean * softmax[expert];
    }
  });
}

}  // namespace silt::cpu
