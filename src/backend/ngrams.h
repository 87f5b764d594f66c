// The hashed n-gram embedding of Qwen4. Its table is far larger than the rest of the model and a token reads only a few
// rows, so it stays in its file, and every backend gathers from it on the host.
#pragma once

#include "backend/batch.h"
#include "graph/ops.h"
#include "tensor/tensor.h"

namespace silt {

// Heads are shared out evenly among the n-grams, from pairs up. With t[s] the token s places back, a head reads the row
//   offset + (xor over s < n of t[s] * multipliers[s]) mod size
// N-grams start after the last end token: that token stands for all before it, and for those before the sequence.
struct NgramTable {
  std::vector<HostTensor> shards;  // their rows follow each other
  std::vector<int64_t> multipliers;
  std::vector<int64_t> sizes;  // by head
  std::vector<int64_t> offsets;
  int32_t end_token = 0;

  int width() const { return static_cast<int>(std::ssize(sizes) * shards.front().columns()); }

  // Fails unless every row that a head can ask for exists.
  void check() const;
};

// A row of table.width() for each of the batch's tokens, which it notes in their pages.
std::vector<float> embed_ngrams(const NgramTable& table, const Batch& batch);

}  // namespace silt
