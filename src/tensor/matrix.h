// The learner's linear algebra, on the host. No result depends on the number of threads.
#pragma once

#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "tensor/tensor.h"

namespace silt {

struct Matrix {
  int columns = 0;
  std::vector<float> values;  // row after row

  int rows() const { return static_cast<int>(values.size() / columns); }
  std::span<const float> row(int64_t index) const { return std::span(values).subspan(index * columns, columns); }
  void append(std::span<const float> more) { values.insert(values.end(), more.begin(), more.end()); }
};

// Activations are kept in BF16, both in memory and in the cache, so that the two give the same results.
HostTensor to_half_rows(std::string name, const Matrix& matrix);
void append_half_row(Matrix& matrix, const HostTensor& half_rows, int64_t index);

// The length of the vectors is a multiple of 16.
float dot(std::span<const float> a, std::span<const float> b);
std::vector<float> dot_each(const HostTensor& half_rows, std::span<const float> vector);

float median(std::vector<float> values);  // 0 of none

// sum += factor * vector
void add_scaled(std::span<float> sum, float factor, std::span<const float> vector);

// a * transpose(b)
Matrix multiply_transposed(const Matrix& a, const Matrix& b, ThreadPool& pool);

// x with a * x = y, for a symmetric, positive definite `a`.
std::vector<float> solve_positive(const Matrix& a, std::span<const float> y);

// The inverse of the rows' second moment, after `ridge` times its mean diagonal is added to the diagonal.
Matrix inverse_second_moment(const HostTensor& half_rows, double ridge, ThreadPool& pool);

}  // namespace silt
