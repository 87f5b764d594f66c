// Kernel ridge regression for a key, in the space that the background whitens.
#pragma once

#include <functional>

#include "tensor/matrix.h"

namespace silt {

// The rows that shaped a key, which are enough to fit it again.
struct KeyRows {
  HostTensor rows;
  std::vector<float> bounds;  // by row: 1 is a score to reach, and anything less is one to stay under
};

class KeyFit {
 public:
  KeyFit(const Matrix& whitening, ThreadPool& pool)
      : pool_(pool), whitening_(whitening), rows_{whitening_.columns}, whitened_{whitening_.columns} {}

  void add(const Matrix& rows, std::span<const float> bounds);
  void add(const Matrix& rows, float bound) { add(rows, std::vector<float>(rows.rows(), bound)); }

  // A bounded row counts only while it is over its bound. The result scores 1 on the average mention.
  std::vector<float> solve();

  // The unit, corrected so that it also scores 1 on these rows. It can be far off on tokens unlike the background's.
  std::vector<float> fitted(std::vector<float> unit) const;

  KeyRows support() const;

 private:
  bool is_mention(int row) const { return bounds_[row] == 1; }
  float kernel(int a, int b) const { return kernel_[std::max(a, b)][std::min(a, b)]; }
  std::vector<int> rows_where(const std::function<bool(int)>& holds) const;
  std::vector<float> regress(const std::vector<int>& active, const std::function<float(int)>& target) const;
  std::vector<float> solve_for(const std::vector<int>& active);

  ThreadPool& pool_;
  const Matrix& whitening_;
  Matrix rows_;
  Matrix whitened_;
  std::vector<std::vector<float>> kernel_;  // the lower triangle
  std::vector<float> bounds_;
  std::vector<float> scores_;
};

}  // namespace silt
