#include "tensor/matrix.h"

#include <Eigen/Cholesky>
#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "tensor/half.h"

namespace silt {
namespace {

// Eigen's matrices are column-major, so ours appear transposed.
using View = Eigen::Map<const Eigen::MatrixXf>;
using WritableView = Eigen::Map<Eigen::MatrixXf>;

constexpr int lanes = 16;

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

void add_scaled(std::span<float> sum, float factor, std::span<const float> vector) {
  const auto size = static_cast<Eigen::Index>(sum.size());
  Eigen::Map<Eigen::VectorXf>(sum.data(), size) += factor * Eigen::Map<const Eigen::VectorXf>(vector.data(), size);
}

Matrix multiply_transposed(const Matrix& a, const Matrix& b, ThreadPool& pool) {
  constexpr int strip = 320;  // rows of b that make a task
  Matrix product{b.rows(), std::vector<float>(static_cast<size_t>(a.rows()) * b.rows())};
  pool.run((b.rows() + strip - 1) / strip, [&](int task, int) {
    const int first = task * strip;
    const int count = std::min(strip, b.rows() - first);
    WritableView(product.values.data(), b.rows(), a.rows()).middleRows(first, count).noalias() =
        view(b).middleCols(first, count).transpose() * view(a);
  });
  return product;
}

std::vector<float> solve_positive(const Matrix& a, std::span<const float> y) {
  const Eigen::MatrixXd wanted = View(y.data(), a.rows(), 1).cast<double>();
  const Eigen::MatrixXd x = Eigen::LLT<Eigen::MatrixXd>(view(a).cast<double>()).solve(wanted);
  return {x.data(), x.data() + x.size()};
}

Matrix inverse_second_moment(const HostTensor& half_rows, double ridge, ThreadPool& pool) {
  constexpr int64_t chunk = 4096;  // rows that are summed in F32
  constexpr int strip = 64;        // columns that make a task
  const auto width = static_cast<int>(half_rows.columns());
  const int strips = (width + strip - 1) / strip;
  Eigen::MatrixXd moment = Eigen::MatrixXd::Zero(width, width);
  for (int64_t first = 0; first < half_rows.rows(); first += chunk) {
    const Eigen::MatrixXf part = widen(half_rows, first, std::min(chunk, half_rows.rows() - first)).transpose();
    pool.run(strips, [&](int task, int) {  // the lower triangle is all that the factorisation reads
      const int left = task * strip;
      const int count = std::min(strip, width - left);
      const Eigen::MatrixXf sum = part.rightCols(width - left).transpose() * part.middleCols(left, count);
      moment.block(left, left, width - left, count) += sum.cast<double>();
    });
  }
  moment /= static_cast<double>(half_rows.rows());
  moment.diagonal().array() += ridge * moment.diagonal().mean();

  const Eigen::LLT<Eigen::MatrixXd> factors(moment);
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
