#include "tensor/matrix.h"

#include <Eigen/Cholesky>
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "tensor/half.h"

namespace silt {
namespace {

// Eigen's matrices are column-major, so ours appear transposed.
using View = Eigen::Map<const Eigen::MatrixXf>;
using WritableView = Eigen::Map<Eigen::MatrixXf>;

constexpr int lanes = 16;
constexpr int strip = 64;  // columns that make a task

View view(const Matrix& matrix) { return {matrix.values.data(), matrix.columns, matrix.rows()}; }

float half_at(const std::byte* row, size_t column) {
  uint16_t bits = 0;
  std::memcpy(&bits, row + column * sizeof bits, sizeof bits);
  return from_bf16(bits);
}

// Uses one accumulator per lane, so that the compiler can vectorise without changing the result.
float dot_with(std::span<const float> vector, const auto& element) {
  std::array<float, lanes> sums{};
  for (size_t at = 0; at < vector.size(); at += lanes) {
    for (size_t lane = 0; lane < lanes; ++lane) sums[lane] += element(at + lane) * vector[at + lane];
  }
  return std::accumulate(sums.begin(), sums.end(), 0.F);
}

Eigen::MatrixXf widen(const HostTensor& half_rows, int64_t first, int64_t count) {
  Matrix part{static_cast<int>(half_rows.columns())};
  for (int64_t row = first; row < first + count; ++row) append_half_row(part, half_rows, row);
  return view(part);
}

}  // namespace

HostTensor to_half_rows(std::string name, const Matrix& matrix) {
  std::vector<std::byte> bytes(matrix.values.size() * sizeof(uint16_t));
  for (size_t at = 0; at < matrix.values.size(); ++at) {
    const uint16_t bits = to_bf16(matrix.values[at]);
    std::memcpy(&bytes[at * sizeof bits], &bits, sizeof bits);
  }
  return make_tensor(std::move(name), Type::bf16, {matrix.rows(), matrix.columns}, std::move(bytes));
}

void append_half_row(Matrix& matrix, const HostTensor& half_rows, int64_t index) {
  const std::byte* row = half_rows.row(index);
  const size_t start = matrix.values.size();
  matrix.values.resize(start + matrix.columns);
  for (int column = 0; column < matrix.columns; ++column) matrix.values[start + column] = half_at(row, column);
}

float dot(std::span<const float> a, std::span<const float> b) {
  return dot_with(b, [&](size_t at) { return a[at]; });
}

std::vector<float> dot_each(const HostTensor& half_rows, std::span<const float> vector) {
  std::vector<float> products(half_rows.rows());
  const std::byte* row = half_rows.bytes.data();
  for (float& product : products) {
    product = dot_with(vector, [row](size_t at) { return half_at(row, at); });
    row += vector.size() * sizeof(uint16_t);
  }
  return products;
}

float median(std::vector<float> values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

float root_mean_square(std::span<const float> values) {
  const float squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.F);
  return std::sqrt(squares / static_cast<float>(values.size()));
}

std::pair<float, float> mean_and_deviation(std::span<const float> values) {
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  double squares = 0;
  for (const float value : values) squares += (value - mean) * (value - mean);
  return {mean, std::sqrt(squares / count)};
}

void add_scaled(std::span<float> sum, float factor, std::span<const float> vector) {
  const auto size = static_cast<Eigen::Index>(sum.size());
  Eigen::Map<Eigen::VectorXf>(sum.data(), size) += factor * Eigen::Map<const Eigen::VectorXf>(vector.data(), size);
}

void set_score(std::span<float> weights, std::span<const float> row, float target, std::span<const float> direction) {
  add_scaled(weights, (target - dot(weights, row)) / dot(direction, row), direction);
}

std::vector<float> scaled(std::span<const float> vector, float factor) {
  std::vector<float> result(vector.size());
  add_scaled(result, factor, vector);
  return result;
}

std::vector<float> dot_each(const Matrix& matrix, std::span<const float> vector) {
  std::vector<float> products(matrix.rows());
  for (int row = 0; row < std::ssize(products); ++row) products[row] = dot(matrix.row(row), vector);
  return products;
}

std::vector<float> mean_row(const HostTensor& half_rows) {
  std::vector<double> sums(half_rows.columns());
  for (int64_t row = 0; row < half_rows.rows(); ++row) {
    const std::byte* values = half_rows.row(row);
    for (size_t column = 0; column < sums.size(); ++column) sums[column] += half_at(values, column);
  }
  for (double& sum : sums) sum /= static_cast<double>(half_rows.rows());
  return {sums.begin(), sums.end()};
}

float trace(const Matrix& square) { return view(square).trace(); }

void add_to_diagonal(Matrix& square, float amount) {
  WritableView(square.values.data(), square.columns, square.columns).diagonal().array() += amount;
}

std::vector<float> solve_positive(const Matrix& a, std::span<const float> y) {
  const Eigen::MatrixXd wanted = View(y.data(), a.rows(), 1).cast<double>();
  const Eigen::MatrixXd x = Eigen::LLT<Eigen::MatrixXd>(view(a).cast<double>()).solve(wanted);
  return {x.data(), x.data() + x.size()};
}

Matrix second_moment(const HostTensor& half_rows, ThreadPool& pool) {
  constexpr int64_t chunk = 1024;  // rows that are summed in F32
  const auto width = static_cast<int>(half_rows.columns());
  const int strips = (width + strip - 1) / strip;
  Eigen::MatrixXd moment = Eigen::MatrixXd::Zero(width, width);
  for (int64_t first = 0; first < half_rows.rows(); first += chunk) {
    const Eigen::MatrixXf part = widen(half_rows, first, std::min(chunk, half_rows.rows() - first)).transpose();
    pool.run(strips, [&](int task, int) {  // the lower triangle
      const int left = task * strip;
      const int count = std::min(strip, width - left);
      const Eigen::MatrixXf sum = part.rightCols(width - left).transpose() * part.middleCols(left, count);
      moment.block(left, left, width - left, count) += sum.cast<double>();
    });
  }
  moment /= static_cast<double>(half_rows.rows());
  const Eigen::MatrixXf whole = moment.cast<float>().selfadjointView<Eigen::Lower>();
  return {width, {whole.data(), whole.data() + whole.size()}};
}

Matrix invert_positive(const Matrix& a, ThreadPool& pool) {
  const int width = a.columns;
  const int strips = (width + strip - 1) / strip;
  const Eigen::LLT<Eigen::MatrixXd> factors(view(a).cast<double>());
  Matrix inverse{width, std::vector<float>(static_cast<size_t>(width) * width)};
  pool.run(strips, [&](int task, int) {
    const int left = task * strip;
    const int count = std::min(strip, width - left);
    const Eigen::MatrixXd unit = Eigen::MatrixXd::Identity(width, width).middleCols(left, count);
    const Eigen::MatrixXd solved = factors.solve(unit);
    WritableView(inverse.values.data(), width, width).middleCols(left, count) = solved.cast<float>();
  });
  return inverse;
}

}  // namespace silt
