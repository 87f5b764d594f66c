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
float root_mean_square(std::span<const float> values);
std::pair<float, float> mean_and_deviation(std::span<const float> values);

// sum += factor * vector
void add_scaled(std::span<float> sum, float factor, std::span<const float> vector);

// Adds as much of `direction` to the weights as makes the row score `target`.
void set_score(std::span<float> weights, std::span<const float> row, float target, std::span<const float> direction);

std::vector<float> scaled(std::span<const float> vector, float factor);
std::vector<float> dot_each(const Matrix& matrix, std::span<const float> vector);
std::vector<float> mean_row(const HostTensor& half_rows);

// The mean of the rows' outer products.
Matrix second_moment(const HostTensor& half_rows, ThreadPool& pool);
float trace(const Matrix& square);
void add_to_diagonal(Matrix& square, float amount);

// For a symmetric, positive definite `a`: x with a * x = y, and the inverse.
std::vector<float> solve_positive(const Matrix& a, std::span<const float> y);
Matrix invert_positive(const Matrix& a, ThreadPool& pool);

}  // namespace silt
