// Conversions to and from the plain layouts of cuBLAS.
#pragma once

#include "backend/cuda/matmul/matmul.h"

namespace silt::cuda {

// Dequantises to F16, or to FP8 after multiplying by `fp8_gain` if that is set. Within each chunk, the columns are
// permuted into the order in which a warp decodes them.
void unpack_tiles(const Matrix& matrix, int first_tile, int tiles, void* numbers, float fp8_gain, Run& run);

struct Conversion {
  void* numbers = nullptr;       // [row, whole chunks]
  float* row_factors = nullptr;  // if set, each row gets its own power-of-two scale, and this receives the inverse
  float gain = 1;                // besides
  bool decoded_order = true;
  bool is_fp8 = false;
};

void convert_rows(const Input& input, const Conversion& conversion, Run& run);

// out (+)= factor * row_factors * sums, whose columns are in the decoded order.
void collect_gradient(const float* sums, const float* row_factors, bool accumulate, Value out, Run& run);

}  // namespace silt::cuda
