#include "backend/mlx/linear.h"

#include "tensor/quant/blocks.h"

namespace silt::mlx {
namespace {

// The inputs are the rows and their gains.
Arrays shrink(const Arrays& in) { return {mx::astype(in[0] / mx::maximum(in[1], array(1e-30F)), mx::float16)}; }

// The inputs are the matmul's result, the gains and the addend.
Arrays restore(const Arrays& in) { return {widen(in[0]) * in[1]}; }
Arrays restore_and_add(const Arrays& in) { return {widen(in[0]) * in[1] + in[2]}; }

array multiply(const array& x, const Matrix& matrix, bool forward) {
  const array& elements = *matrix.elements;
  if (!matrix.scales) return mx::matmul(x, forward ? mx::transpose(elements) : elements);
  const auto scales = matrix.row_scales ? std::optional(mx::flatten(*matrix.row_scales)) : std::nullopt;
  return multiply_quantized(x, matrix, scales, forward, [&](const array& rows) {
    return mx::quantized_matmul(rows, elements, *matrix.scales, matrix.biases, forward, matrix.group, matrix.bits,
                                matrix.mode());
  });
}

Operand operand_of(const Run& run, const Linear& op) {
  const auto gated = run.gated_operands.find(op.x.id);
  if (op.norm || gated == run.gated_operands.end()) return {run, run.stored(op.x), op.norm};
  return {gated->second, gated_gain};
}

}  // namespace

Operand::Operand(const Run& run, const array& x, const std::optional<Norm>& norm)
    : rows(norm ? mx::astype(normalize(x, *norm), run.operand) : widen(x)) {
  if (rows.dtype() == run.operand) return;
  gains = mx::max(mx::abs(rows), -1, true);
  rows = run.apply(shrink, {rows, *gains})[0];
}

array Operand::finish(const Run& run, const array& result, const std::optional<array>& addend) const {
  if (!gains) return addend ? result + *addend : result;
  return (addend ? run.apply(restore_and_add, {result, *gains, *addend}) : run.apply(restore, {result, *gains}))[0];
}

namespace {

array look_up(const Run& run, const Matrix& matrix) {
  const int rows = run.batch.rows();
  if (!matrix.elements) {
    std::vector<float> values(static_cast<size_t>(rows) * matrix.columns);
    for (int row = 0; row < rows; ++row) {
      dequantize(matrix.type, matrix.table.row(run.batch.tokens[row]),
                 std::span(values).subspan(static_cast<size_t>(row) * matrix.columns, matrix.columns));
    }
    return make_array(values, {1, rows, matrix.columns});
  }
  const array tokens = make_array(run.batch.tokens, {1, rows});
  const auto taken = [&](const std::optional<array>& part) { return mx::take(*part, tokens, 0); };
  array held = taken(matrix.elements);
  if (matrix.biases) {
    held = mx::dequantize(held, taken(matrix.scales), taken(matrix.biases), matrix.group, matrix.bits);
  } else if (matrix.scales) {
    held = mx::dequantize(held, taken(matrix.scales), {}, matrix.group, matrix.bits, matrix.mode());  // exact in BF16
  }
  held = widen(matrix.unpad_columns(held));
  return matrix.row_scales ? held * taken(matrix.row_scales) : held;
}

}  // namespace

void run(Run& run, const Embed& op) {
  const int width = op.table->columns;
  array rows = look_up(run, matrix_of(op.table));
  for (const auto& [first, values] : run.batch.embedded) {
    const int count = static_cast<int>(values.size()) / width;
    rows = mx::slice_update(rows, array(values.begin(), {1, count, width}), mx::Shape{0, first, 0},
                            mx::Shape{1, first + count, width});
  }
  run.set(op.out, rows);
}

void run(Run& run, const Linear& op) {
  const Operand x = operand_of(run, op);
  Arrays outs;
  for (const Linear::Segment& segment : op.segments) {
    std::optional<array> addend;
    if (segment.bias != nullptr) addend = array_of(segment.bias);
    if (op.residual) addend = addend ? *addend + run.floats(op.residual) : run.floats(op.residual);
    outs.push_back(x.finish(run, multiply(x.rows, matrix_of(segment.weight), /*forward=*/true), addend));
    if (!op.glu) run.set(segment.out, outs.back());
  }
  if (op.glu) run.set_gated<glu>(op.glu, outs);
}

void run(Run& run, const LinearBackward& op) {
  std::optional<array> sum;
  for (const auto& [weight, d_out] : op.segments) {
    const Operand gradient(run, run.stored(d_out));
    sum = gradient.finish(run, multiply(gradient.rows, matrix_of(weight), /*forward=*/false), sum);
  }
  run.set(op.d_x, *sum);
}

}  // namespace silt::mlx
