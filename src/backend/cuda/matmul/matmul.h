// The matmul kernels of Linear, which linear.cpp chooses among.
//
// These dequantise in registers and multiply on the tensor cores. They are batch-invariant because all sum in one
// order: each chunk from zero, the chunks of a K split in sequence, and the splits pairwise. A few rows go to the
// chained GEMV kernel (chain/), and more to a GEMM: the warpgroup GEMM on Hopper, and elsewhere the split-K GEMM, or
// for large batches cuBLAS.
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

// WGMMA's operand is laid out otherwise. Its halves are [group of rows, chunk, 4 slices, row of the group, 128 bytes],
// with the 128-byte swizzle, and its factors [group of rows, chunk, row of the group].
struct GroupedOperand : Operand {
  bool is_swizzled = false;
};

inline constexpr int swizzled_row_bytes = 128;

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
  int split_rows = 0;     // the first ones; the others sum all chunks in sequence
  float* sums = nullptr;  // split-K partial sums [split, row, sum_columns], if the epilogue is a separate kernel
  int sum_columns = 0;    // each segment is padded to whole chunks

  __host__ __device__ int first_sum_row(int split) const {
    return split == 0 ? 0 : input.rows + (split - 1) * split_rows;
  }
};

inline constexpr int max_chained_rows = 8;
inline constexpr int max_splits = 8;
inline constexpr int split_block_rows = 128;  // of the weights

// Describes up to max_segments of the op's segments from `first` on, and chooses their K splits.
Matmul describe_matmul(const Linear& op, int first, const Run& run);

// Deals the first `count` segments to blocks of `block_rows` rows of weights. Returns the number of blocks.
int cut_segments(Matmul& matmul, int count, int block_rows);

void stage_operand(const Input& input, const GroupedOperand& operand, Run& run);
void enqueue_split_k(Matmul matmul, const Operand& operand, Run& run);
void enqueue_warpgroup_gemm(Matmul matmul, const Operand& operand, Run& run);

void enqueue_cublas(const Linear& op, bool is_fp8, Run& run);

// What the epilogue needs to turn a matmul's partial sums into outputs, besides the matrices' scales.
struct Epilogue {
  const float* squares = nullptr;      // an Operand's, for the norm
  const float* row_factors = nullptr;  // from convert_rows()
  GroupedOperand next;                 // if set, the single output is also staged there for the next matmul
  const float* next_norm_scale = nullptr;
};

void enqueue_epilogue(Matmul matmul, const Epilogue& epilogue, Run& run);

}  // namespace silt::cuda
