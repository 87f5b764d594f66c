// Large GEMMs by cuBLASLt, which is loaded on first use so that the program starts without it.
#pragma once

#include <memory>

#include "backend/cuda/runtime/device.h"

namespace silt::cuda {

// out[rows, columns] = factor * x[rows, depth] * w, plus out if `accumulate`. All are row-major; x and w are F16 or
// FP8. Addresses are multiples of 32 bytes, and strides multiples of 8 elements.
struct Gemm {
  const void* x;
  const void* w;
  float* out;
  int rows;
  int columns;
  int depth;
  int x_stride;
  int out_stride;
  bool w_by_columns;  // w is stored as [columns, depth] rather than [depth, columns]
  bool accumulate;
  float factor;
  bool is_fp8 = false;  // E4M3; only with w_by_columns
};

class Blas {
 public:
  explicit Blas(Device& device);
  ~Blas();

  void multiply(const Gemm& gemm);

 private:
  class Library;

  Device& device_;
  std::unique_ptr<Library> library_;
};

}  // namespace silt::cuda
