// Weights as MLX holds them: a block format in its affine form, weight = scale * code + bias, and the rest as floats.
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
  std::vector<float> values;      // of Use::parameters
  HostTensor table;               // of Use::gather, which stays in its file
  std::optional<array> elements;  // of the others but the table: parameters in one dimension, floats or codes
  std::optional<array> scales;    // with codes only
  std::optional<array> biases;
  int bits = 0;
  int group = 0;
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
