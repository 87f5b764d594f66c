// Mixture of experts, forward and backward. An assignment is a (row, expert) pair, and is a matrix of one row.
#include <mlx/transforms.h>

#include "backend/mlx/linear.h"

namespace silt::mlx {
namespace {

constexpr int min_sorted_assignments = 64;

// Few assignments are [rows, used]. Many are one list sorted by expert, so that they share weight loads.
class Assignments {
 public:
  Assignments(const Run& run, const Experts& op, const array& choices)
      : run_(run), op_(op), choices_(choices), experts_(mx::reshape(choices, {-1, op.used})) {
    if (experts_.size() < min_sorted_assignments) return;
    order_ = mx::argsort(mx::flatten(experts_));
    experts_ = mx::take(experts_, *order_);
  }

  array of_rows(const array& x) const {
    if (!order_) return mx::reshape(x, {-1, 1, 1, x.shape(2)});
    return mx::take(mx::reshape(x, {-1, 1, x.shape(2)}), mx::floor_divide(*order_, array(op_.used, mx::uint32)), 0);
  }

  array sum_by_row(const array& x) const {
    const array unsorted = order_ ? mx::take(x, mx::argsort(*order_), 0) : x;
    return mx::sum(mx::reshape(widen(unsorted), {1, -1, op_.used, x.shape(-1)}), 2);
  }

  array multiply(const Operand& x, const Weight* weight, bool forward, const std::optional<array>& addend = {}) const {
    const Matrix& matrix = matrix_of(weight);
    const auto stacked = [&](const std::optional<array>& part) {
      return mx::reshape(*part, {run_.graph.width(op_.logits), -1, part->shape(1)});
    };
    const array elements = stacked(matrix.elements);
    const bool sorted = order_.has_value();
    if (!matrix.scales) {
      const array right = forward ? mx::swapaxes(elements, 1, 2) : elements;
      return x.finish(run_, mx::gather_mm(x.rows, right, {}, experts_, sorted), addend);
    }
    const auto biases = matrix.biases ? std::optional(stacked(matrix.biases)) : std::nullopt;
    std::optional<array> scales;
    if (matrix.row_scales) scales = mx::take(mx::swapaxes(stacked(matrix.row_scales), 1, 2), experts_, 0);
    const array result = multiply_quantized(x.rows, matrix, scales, forward, [&](const array& rows) {
      return mx::gather_qmm(rows, elements, stacked(matrix.scales), biases, {}, experts_, forward, matrix.group,
                            matrix.bits, matrix.mode(), {}, sorted);
    });
    return x.finish(run_, result, addend);
  }

  Arrays gate_and_up() const {
    const Operand x(run_, of_rows(run_.stored(op_.x)), op_.norm);
    if (op_.gate == op_.up) return mx::split(multiply(x, op_.gate, true), 2, -1);
    return {multiply(x, op_.gate, true), multiply(x, op_.up, true)};
  }

  // The down projection's input, multiplied by the routing weight.
  array hidden(const array& gate, const array& up, const array& logits) const {
    const array weights = op_.normalized ? mx::softmax(mx::take_along_axis(logits, choices_, 2), 2)
                                         : mx::take_along_axis(mx::softmax(logits, 2), choices_, 2);
    const array by_assignment =
        order_ ? mx::reshape(mx::take(weights, *order_), {-1, 1, 1}) : mx::reshape(weights, {-1, op_.used, 1, 1});
    return run_.apply(glu, {gate, up})[0] * by_assignment;
  }

 private:
  const Run& run_;
  const Experts& op_;
  array choices_;
  array experts_;
  std::optional<array> order_;
};

}  // namespace

void run(Run& run, const Experts& op) {
  const array logits = run.floats(op.logits);
  run.set(op.choices, top_k_indices(logits, op.used));
  const Assignments assignments(run, op, run.stored(op.choices));
  const Arrays parts = assignments.gate_and_up();
  const array mixed = assignments.sum_by_row(
      assignments.multiply({run, assignments.hidden(parts[0], parts[1], logits)}, op.down, true));
  run.set(op.out, op.residual ? mixed + run.floats(op.residual) : mixed);
}

void run(Run& run, const ExpertsBackward& op) {
  const Experts& forward = op.forward;
  const Assignments assignments(run, forward, run.stored(forward.choices));
  const Arrays parts = assignments.gate_and_up();
  const array d_hidden = assignments.multiply({run, assignments.of_rows(run.stored(op.d_out))}, forward.down, false);
  const Arrays gradients = mx::vjp([&](const Arrays& in) { return Arrays{assignments.hidden(in[0], in[1], in[2])}; },
                                   {widen(parts[0]), widen(parts[1]), run.floats(forward.logits)}, {d_hidden})
                               .second;
  const array d_assignments =
      forward.gate == forward.up
          ? assignments.multiply({run, mx::concatenate({gradients[0], gradients[1]}, -1)}, forward.gate, false)
          : assignments.multiply({run, gradients[0]}, forward.gate, false,
                                 assignments.multiply({run, gradients[1]}, forward.up, false));
  run.set(op.d_x, assignments.sum_by_row(d_assignments));
  run.set(op.d_logits, gradients[2]);
}

}  // namespace silt::mlx
