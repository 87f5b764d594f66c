// What the ops that read a matrix share.
#pragma once

#include "backend/mlx/run.h"

namespace silt::mlx {

// Rows in the type of the weights, as MLX multiplies no others. For F16, a row that no norm has bounded is divided by a
// scale, its gain: its largest magnitude, or gated_gain.
struct Operand {
  array rows;
  std::optional<array> gains;

  Operand(const Run& run, const array& x, const std::optional<Norm>& norm = {});
  Operand(array divided, float gain) : rows(std::move(divided)), gains(array(gain)) {}

  // Multiplies a matmul of these rows by their gains.
  array finish(const Run& run, const array& result, const std::optional<array>& addend = {}) const;
};

// Wraps a quantised matmul in what the matrix needs: padding, or NVFP4's second scales, laid out like its outputs. Sums
// that lack those scales would overflow F16.
template <class Multiply>
array multiply_quantized(const array& x, const Matrix& matrix, const std::optional<array>& scales, bool forward,
                         Multiply multiply) {
  if (scales) return mx::astype(forward ? multiply(widen(x)) * *scales : multiply(widen(x) * *scales), x.dtype());
  return forward ? multiply(matrix.pad_columns(x)) : matrix.unpad_columns(multiply(x));
}

}  // namespace silt::mlx
