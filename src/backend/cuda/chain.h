// The steps of a few rows that one kernel takes in turn: products, and the hyper-connections between them.
#pragma once

#include <optional>
#include <variant>

#include "backend/cuda/product.h"

namespace silt::cuda {

// A fused ReadStreams. The matrix has `width` rows for each stream, and its input passes through silu.
struct StreamRead {
  Input low;
  Matrix matrix;
  const float* x;
  float* out;
  int streams;
  int width;
};

// WriteStreams and StreamNorm. Any part may be missing.
struct StreamWrite {
  const float* x;
  const float* gates;
  const float* y;
  float* out;
  const float* scale;
  float* normed;
  float gain;
  float epsilon;
  int rows;
  int streams;
  int width;
};

// If it is fused, and one kernel can do it for any number of rows.
std::optional<StreamRead> describe_read(const ReadStreams& op, const Run& run);
StreamWrite describe_write(const WriteStreams& op, const Run& run);

using ChainStep = std::variant<Product, StreamRead, StreamWrite>;

inline constexpr int most_chained = 10;

bool can_chain(const ChainStep& step, const Device& device);

// `next` is the product that runs after the steps, or has no segments.
void enqueue_chain(std::span<const ChainStep> steps, const Product& next, Run& run);

}  // namespace silt::cuda
