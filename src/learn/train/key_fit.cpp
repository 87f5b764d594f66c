#include "learn/train/key_fit.h"

namespace silt {
namespace {

constexpr float ridge_per_width = 1;  // less tells similar names apart better, and fires more on unrelated text

}  // namespace

void KeyFit::add(const Matrix& rows, std::span<const float> bounds) {
  if (bounds.empty()) return;
  const int old = rows_.rows();
  const Matrix whitened = multiply_transposed(rows, whitening_, pool_);
  rows_.append(rows.values);
  whitened_.append(whitened.values);
  bounds_.insert(bounds_.end(), bounds.begin(), bounds.end());
  const Matrix products = multiply_transposed(whitened, rows_, pool_);
  for (int row = 0; row < products.rows(); ++row) {
    kernel_.emplace_back(products.row(row).begin(), products.row(row).begin() + old + row + 1);
  }
}

std::vector<float> KeyFit::solve() {
  constexpr int max_solves = 12;
  std::vector<int> active = rows_where([&](int row) { return is_mention(row); });
  const std::vector<int> mentions = active;
  std::vector<float> shares;
  for (int round = 1;; ++round) {
    shares = solve_for(active);
    std::vector<int> next = rows_where([&](int row) { return is_mention(row) || scores_[row] > bounds_[row]; });
    if (next == active || round == max_solves) break;
    active = std::move(next);
  }
  float sum = 0;
  for (const int row : mentions) sum += scores_[row];
  std::vector<float> key(rows_.columns);
  for (size_t at = 0; at < active.size(); ++at) {
    add_scaled(key, shares[at] * static_cast<float>(mentions.size()) / sum, whitened_.row(active[at]));
  }
  return key;
}

std::vector<float> KeyFit::fitted(std::vector<float> unit) const {
  const std::vector<int> all = rows_where([](int) { return true; });
  const std::vector<float> shares = regress(all, [&](int row) { return 1 - dot(unit, rows_.row(row)); });
  for (const int row : all) add_scaled(unit, shares[row], whitened_.row(row));
  return unit;
}

KeyRows KeyFit::support() const {
  constexpr float margin = 0.05F;
  Matrix rows{rows_.columns};
  std::vector<float> bounds;
  for (const int row : rows_where([&](int at) { return is_mention(at) || scores_[at] > bounds_[at] - margin; })) {
    rows.append(rows_.row(row));
    bounds.push_back(bounds_[row]);
  }
  return {to_half_rows("rows", rows), std::move(bounds)};
}

std::vector<int> KeyFit::rows_where(const std::function<bool(int)>& holds) const {
  std::vector<int> rows;
  for (int row = 0; row < rows_.rows(); ++row) {
    if (holds(row)) rows.push_back(row);
  }
  return rows;
}

std::vector<float> KeyFit::regress(const std::vector<int>& active, const std::function<float(int)>& target) const {
  const float ridge = ridge_per_width * static_cast<float>(rows_.columns);
  Matrix system{static_cast<int>(active.size())};
  std::vector<float> wanted;
  for (const int row : active) {
    for (const int column : active) system.values.push_back(kernel(row, column) + (row == column ? ridge : 0));
    wanted.push_back(target(row));
  }
  return solve_positive(system, wanted);
}

std::vector<float> KeyFit::solve_for(const std::vector<int>& active) {
  std::vector<float> shares = regress(active, [&](int row) { return bounds_[row]; });
  scores_.assign(rows_.rows(), 0);
  for (int row = 0; row < rows_.rows(); ++row) {
    for (size_t at = 0; at < active.size(); ++at) scores_[row] += shares[at] * kernel(row, active[at]);
  }
  return shares;
}

}  // namespace silt
