// The hashed n-gram embedding of Qwen4. Its table is far larger than the rest of the model and a token reads only a few
// rows, so it stays in its file, and every backend gathers from it on the host.
#pragma once

#include "backend/batch.h"
#include "graph/ops.h"
#include "tensor/tensor.h"

namespace silt {

// Hash heads are divided evenly among the n-gram orders, from bigrams up. With t[s] the token s positions back, a head
// reads the row
//   offset + (xor over s < n of t[s] * multipliers[s]) mod size
// N-grams do not cross an end token: it replaces all tokens before it, and those before the sequence.
struct NgramTable {
  std::vector<HostTensor> shards;  // concatenated by rows
  std::vector<int64_t> multipliers;
  std::vector<int64_t> sizes;  // by head
  std::vector<int64_t> offsets;
  int32_t end_token = 0;

  int width() const { return static_cast<int>(std::ssize(sizes) * shards.front().columns()); }

  // Fails unless every row that a head can address exists.
  void check() const;
};

// Returns a row of table.width() for each of the batch's tokens, and records the tokens in their KV pages.
std::vector<float> embed_ngrams(const NgramTable& table, const Batch& batch);

}  // namespace silt
