// What attention and its indexer share. Heads are [1, heads, rows, head_size], as the planes of a pool are.
#pragma once

#include "backend/mlx/pages.h"
#include "backend/mlx/run.h"

namespace silt::mlx {

array by_heads(const array& x, int heads);

// RoPE with angles from the host. MLX's own op takes the reciprocals of the frequencies, and the last bit that is lost
// there rotates a pair by a degree at the end of a long context.
struct Rope {
  const Weight* frequencies;
  RopePairs pairs;
  RopeSections sections;
  int head_size;

  // Rotates each row by its position in the batch, or by the one given.
  array operator()(Run& run, const array& heads, mx::Dtype type) const;
  array operator()(const Run& run, const array& heads, mx::Dtype type,
                   const std::vector<RopePosition>& positions) const;
};

// For each of a span's rows, the count of complete blocks up to and including it: [rows, 1].
array whole_blocks(const Span& span, int block_tokens);

}  // namespace silt::mlx
