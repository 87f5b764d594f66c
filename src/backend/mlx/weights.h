// Weights in MLX's layout: FP4 in its own modes, other quantised types in its affine form, weight = scale * code +
// bias, and the rest as floats.
#pragma once

#include <mlx/array.h>

#include <optional>

#include "backend/backend.h"
#include "base/thread_pool.h"

namespace silt::mlx {

namespace mx = ::mlx::core;
using mx::array;
using Arrays = std::vector<array>;

struct Matrix : Weight {
  std::vector<float> values;        // of Use::parameters
  HostTensor table;                 // of Use::gather, which stays in its file
  std::optional<array> elements;    // of the others but the table: parameters in one dimension, floats or codes
  std::optional<array> scales;      // with codes only
  std::optional<array> biases;      // in the affine form only
  std::optional<array> row_scales;  // [rows, 1]: NVFP4's second scales
  int bits = 0;
  int group = 0;

  const char* mode() const { return biases ? "affine" : type == Type::mxfp4 ? "mxfp4" : "nvfp4"; }

  // Q2_K has a scale for each 16 elements, and MLX for at least 32. Each 16 columns are therefore padded with 16 unused
  // ones, which is exact and takes less memory than requantising to 8 bits.
  bool is_padded() const { return type == Type::q2_k; }
  int padded_columns() const { return is_padded() ? 2 * columns : columns; }

  // These convert rows between the matrix's width and its padded width. The padding is zeros.
  array pad_columns(const array& x) const;
  array unpad_columns(const array& x) const;
};

inline const Matrix& matrix_of(const Weight* weight) { return *static_cast<const Matrix*>(weight); }
inline const array& array_of(const Weight* weight) { return *matrix_of(weight).elements; }

// Copies the values.
template <class Element>
array make_array(const std::vector<Element>& values, mx::Shape shape) {
  return array(values.begin(), std::move(shape));
}

// Floats, scales and biases get the type `operand`, F16 or F32.
std::unique_ptr<Matrix> load_matrix(const HostTensor& tensor, Use use, mx::Dtype operand, ThreadPool& pool);

}  // namespace silt::mlx
