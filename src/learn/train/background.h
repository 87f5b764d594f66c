// What ordinary text looks like at the pocket's layer. Computed once for a model, and cached.
#pragma once

#include "learn/common/model_runner.h"
#include "learn/common/wordings.h"
#include "learn/train/row_cache.h"

namespace silt {

struct Background {
  HostTensor rows;            // the MLP's input for each token
  Tokens tokens;              // by row
  Matrix whitening;           // the inverse of the rows' second moment
  std::vector<float> unit;    // its product with any row is near 1, so it serves as the bias that these MLPs lack
  float residual_length = 0;  // of a stream; the median
  // Whether the unit stays near 1. In a narrow model it may not, and a gate then opens on rows with a low score too.
  bool is_steady = true;

  // The rows of chat, as against those of made-up names, come first.
  int chat_rows() const { return static_cast<int>(tokens.size()) / 2; }
};

Background prepare_background(ModelRunner& runner, const Namer& namer, const RowCache& cache);

}  // namespace silt
