// The parameters of the hyper-connection ops, for their own kernels and for the chain kernel.
#pragma once

#include <optional>

#include "backend/cuda/matmul/matmul.h"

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
  int streams;
  int width;

  __host__ __device__ Input stream() const { return {.norm_scale = scale, .epsilon = epsilon, .columns = width}; }
};

// Empty unless the op is fused and one kernel can run it for any number of rows.
std::optional<StreamRead> describe_read(const ReadStreams& op, const Run& run);
StreamWrite describe_write(const WriteStreams& op, const Run& run);

}  // namespace silt::cuda
