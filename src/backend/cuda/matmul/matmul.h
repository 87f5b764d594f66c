// The kernels of Linear, which linear.cpp chooses among.
//
// Up to max_fused_dequant_rows, the tensor cores multiply the packed weights directly, in one order of summation: a
// chunk is summed from zero, the chunks of a split in turn, and then the splits in pairs. For a few rows, one kernel
// does a chain of products; for more, each split goes to its own block. Beyond, weights are unpacked for cuBLAS.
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

// An input as F16, each chunk of each row under its own power of two.
struct Operand {
  uint4* halves = nullptr;   // [group of rows, chunk, 8 loads of a lane, row of the group, 4 lanes]
  float* factors = nullptr;  // [row, chunk]: undoes the power of two
  float* squares = nullptr;  // [row, chunk]: summed for the norm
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
  bool glu = false;  // of the two segments, into the out of the first
  const float* residual = nullptr;
  int split_chunks = 0;
  int splits = 0;
  float* sums = nullptr;  // [split, row, sum_columns], where several kernels do the work
  int sum_columns = 0;    // each segment is padded to whole chunks
};

inline constexpr int max_splits = 8;
inline constexpr int split_block_rows = 128;  // of the weights

// The op's segments from `first` on, as many as a product holds, and their splits.
Matmul describe_matmul(const Linear& op, int first, const Run& run);

void stage_operand(const Input& input, const Operand& operand, Run& run);
void enqueue_split_k(Matmul matmul, const Operand& operand, Run& run);

// What turns a product's sums into its outs, besides the matrices' scales.
struct Epilogue {
  const float* squares = nullptr;      // an Operand's, for the norm
  const float* row_factors = nullptr;  // from convert_rows()
  Operand next;                        // if it has memory, the one out is staged there as well
  const float* next_norm_scale = nullptr;
};

void enqueue_epilogue(Matmul matmul, const Epilogue& epilogue, Run& run);

// For cuBLAS. Within each chunk, unpacked rows have their columns in the order in which a warp decodes them.
void unpack_tiles(const Matrix& matrix, int first_tile, int tiles, uint16_t* halves, Run& run);

struct Conversion {
  uint16_t* halves = nullptr;    // [row, whole chunks]
  float* row_factors = nullptr;  // if given, each row gets its own power of two, and this undoes it
  float gain = 1;                // otherwise
  bool decoded_order = true;
};

void convert_rows(const Input& input, const Conversion& conversion, Run& run);

// out (+)= factor * row_factors * sums, whose columns are in the decoded order.
void collect_gradient(const float* sums, const float* row_factors, bool accumulate, Value out, Run& run);

}  // namespace silt::cuda
