// The matmul kernels of Linear, which linear.cpp chooses among.
//
// Up to max_fused_dequant_rows, kernels dequantise in registers and multiply on the tensor cores. They are
// batch-invariant because all sum in one order: each chunk from zero, the chunks of a K split in sequence, and the
// splits pairwise. A few rows go to the chained GEMV kernel (chain/), and more to a split-K GEMM. Larger batches
// dequantise the weights to F16 for cuBLAS.
#pragma once

#include "backend/cuda/runtime/run.h"

namespace silt::cuda {

// Rows of F32, normalised if there is a scale.
struct Input {
  const float* x = nullptr;
  const float* norm_scale = nullptr;
  float epsilon = 0;
  int rows = 0;
  int columns = 0;

  __host__ __device__ int chunks() const { return ceil_div(columns, chunk_columns); }
};

// An input staged as F16, with a power-of-two scale for each chunk of each row.
struct Operand {
  uint4* halves = nullptr;   // [group of rows, chunk, 8 loads of a lane, row of the group, 4 lanes]
  float* factors = nullptr;  // [row, chunk]: the inverse of the scale
  float* squares = nullptr;  // [row, chunk]: sums of squares for the fused RMSNorm
  int group_rows = 0;
};

struct MatmulSegment {
  Matrix matrix;
  const float* bias = nullptr;
  float* out = nullptr;
  int first_block = 0;
  int blocks = 0;
  int first_sum = 0;  // its first column in Matmul::sums
};

struct Matmul {
  static constexpr int max_segments = 4;

  Input input;
  MatmulSegment segments[max_segments];
  int count = 0;
  bool glu = false;  // SwiGLU of the two segments, written to the first one's output
  const float* residual = nullptr;
  int split_chunks = 0;
  int splits = 0;
  float* sums = nullptr;  // split-K partial sums [split, row, sum_columns], if the epilogue is a separate kernel
  int sum_columns = 0;    // each segment is padded to whole chunks
};

inline constexpr int max_splits = 8;
inline constexpr int split_block_rows = 128;  // of the weights

// Describes up to max_segments of the op's segments from `first` on, and chooses their K splits.
Matmul describe_matmul(const Linear& op, int first, const Run& run);

void stage_operand(const Input& input, const Operand& operand, Run& run);
void enqueue_split_k(Matmul matmul, const Operand& operand, Run& run);

// What the epilogue needs to turn a matmul's partial sums into outputs, besides the matrices' scales.
struct Epilogue {
  const float* squares = nullptr;      // an Operand's, for the norm
  const float* row_factors = nullptr;  // from convert_rows()
  Operand next;                        // if set, the single output is also staged there for the next matmul
  const float* next_norm_scale = nullptr;
};

void enqueue_epilogue(Matmul matmul, const Epilogue& epilogue, Run& run);

// Dequantises for cuBLAS. Within each chunk, the columns are permuted into the order in which a warp decodes them.
void unpack_tiles(const Matrix& matrix, int first_tile, int tiles, uint16_t* halves, Run& run);

struct Conversion {
  uint16_t* halves = nullptr;    // [row, whole chunks]
  float* row_factors = nullptr;  // if set, each row gets its own power-of-two scale, and this receives the inverse
  float gain = 1;                // otherwise
  bool decoded_order = true;
};

void convert_rows(const Input& input, const Conversion& conversion, Run& run);

// out (+)= factor * row_factors * sums, whose columns are in the decoded order.
void collect_gradient(const float* sums, const float* row_factors, bool accumulate, Value out, Run& run);

}  // namespace silt::cuda
