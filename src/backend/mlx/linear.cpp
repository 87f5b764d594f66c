// The ops that read a matrix. MLX multiplies operands of one type, so with F16 weights a row that no norm has bounded
// is divided by its largest element, and the product is multiplied by it again.
#include "backend/mlx/run.h"
#include "tensor/blocks.h"

namespace silt::mlx {
namespace {

// Of rows and their gains.
Arrays shrink(const Arrays& in) { return {mx::astype(in[0] / mx::maximum(in[1], array(1e-30F)), mx::float16)}; }

// Of products and their gains, and what is added to them.
Arrays restore(const Arrays& in) { return {widen(in[0]) * in[1]}; }
Arrays restore_and_add(const Arrays& in) { return {widen(in[0]) * in[1] + in[2]}; }

enum class Direction : uint8_t { forward, backward };

struct Operand {
  array rows;
  std::optional<array> gains;

  Operand(const Run& run, Value x, const std::optional<Norm>& norm)
      : rows(norm ? mx::astype(normalize(run.stored(x), *norm), run.operand) : run.floats(x)) {
    if (rows.dtype() == run.operand) return;
    gains = mx::max(mx::abs(rows), 2, true);
    rows = run.apply(shrink, {rows, *gains})[0];
  }
};

array multiply(const Run& run, const Operand& x, const Matrix& matrix, Direction direction,
               const std::optional<array>& addend) {
  const bool forward = direction == Direction::forward;
  const array& elements = *matrix.elements;
  array product = matrix.scales ? mx::quantized_matmul(x.rows, elements, *matrix.scales, matrix.biases, forward,
                                                       matrix.group, matrix.bits)
                                : mx::matmul(x.rows, forward ? mx::transpose(elements) : elements);
  if (!x.gains) return addend ? product + *addend : product;
  return (addend ? run.apply(restore_and_add, {product, *x.gains, *addend})
                 : run.apply(restore, {product, *x.gains}))[0];
}

}  // namespace

void run(Run& run, const Embed& op) {
  const Matrix& matrix = matrix_of(op.table);
  const int rows = run.rows(op.out);
  if (!matrix.elements) {
    std::vector<float> values(static_cast<size_t>(rows) * matrix.columns);
    for (int row = 0; row < rows; ++row) {
      dequantize(matrix.type, matrix.table.row(run.batch.tokens[row]),
                 std::span(values).subspan(static_cast<size_t>(row) * matrix.columns, matrix.columns));
    }
    return run.set(op.out, make_array(values, {1, rows, matrix.columns}));
  }
  const array tokens = make_array(run.batch.tokens, {1, rows});
  const auto taken = [&](const std::optional<array>& part) { return mx::take(*part, tokens, 0); };
  run.set(op.out, widen(matrix.scales ? mx::dequantize(taken(matrix.elements), taken(matrix.scales),
                                                       taken(matrix.biases), matrix.group, matrix.bits)
                                      : taken(matrix.elements)));
}

void run(Run& run, const Linear& op) {
  const Operand x(run, op.x, op.norm);
  Arrays outs;
  for (const Linear::Segment& segment : op.segments) {
    std::optional<array> addend;
    if (segment.bias != nullptr) addend = array_of(segment.bias);
    if (op.residual) addend = addend ? *addend + run.floats(op.residual) : run.floats(op.residual);
    outs.push_back(multiply(run, x, matrix_of(segment.weight), Direction::forward, addend));
    if (!op.glu) run.set(segment.out, outs.back());
  }
  if (op.glu) run.set(op.glu, run.apply(glu, outs)[0]);
}

void run(Run& run, const LinearBackward& op) {
  std::optional<array> sum;
  for (const auto& [weight, d_out] : op.segments) {
    sum = multiply(run, Operand(run, d_out, {}), matrix_of(weight), Direction::backward, sum);
  }
  run.set(op.d_x, *sum);
}

}  // namespace silt::mlx
