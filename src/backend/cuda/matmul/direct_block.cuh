// MMAs with packed blocks that are fully in memory: in a chain's ring buffer, or in global memory for kernels whose
// warps read only a few blocks or learn late which they need.
#pragma once

#include "backend/cuda/matmul/operand.cuh"
#include "backend/cuda/quant/packed_block.cuh"

namespace silt::cuda {

// A warp multiplies one packed block with the matching chunk of an operand of up to 8 rows, without the operand's
// factors. The lane's loads of the operand are `stride` apart.
template <Codes codes>
__device__ __forceinline__ void multiply_packed_block(float (&parts)[4], const Matrix& matrix,
                                                      const std::byte* packed_block, const uint4* halves, int stride,
                                                      const uint32_t* codebooks = global_codebooks.rows) {
  DirectDequantizer<codes> reader;
  reader.open(matrix, packed_block);
#pragma unroll
  for (int group = 0; group < packed_block_groups; ++group) {
    Half2 weights[group_pairs];
    reader.decode(matrix, group, weights, codebooks);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint4 x = halves[(2 * group + half) * stride];
      mma(parts, weights + 8 * half, x.x, x.y);
      mma(parts, weights + 8 * half + 4, x.z, x.w);
    }
  }
}

// Stores a lane's accumulator fragment into sums[row][tile_rows].
class AccumulatorStore {
 public:
  __device__ AccumulatorStore(float* sums, int rows, uint32_t lane)
      : first_(sums + 2 * (lane % 4) * tile_rows + lane / 4), rows_(rows - static_cast<int>(2 * (lane % 4))) {}

  __device__ __forceinline__ void store(const float (&parts)[4], int offset = 0) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i % 2 < rows_) first_[offset + i % 2 * tile_rows + i / 2 * 8] = parts[i];
    }
  }

 private:
  float* first_;
  int rows_;
};

// From global memory, with an operand of one group of rows.
__device__ __forceinline__ void multiply_packed_block(const Matrix& matrix, int tile, int chunk, const uint4* halves,
                                                      int rows, float* sums) {
  halves += min(lane_index() / 4, rows - 1) * 4 + lane_index() % 4;
  float parts[4] = {};
  with_codes(matrix.codes, [&](auto codes) {
    multiply_packed_block<codes.value>(parts, matrix, matrix.packed_block(tile, chunk), halves, rows * 4);
  });
  AccumulatorStore(sums, rows, lane_index()).store(parts);
}

// Called by a whole warp. Prefetches consecutive packed blocks into the L2 cache.
__device__ inline void prefetch_packed_blocks(const Matrix& matrix, int tile, int chunk, int count) {
  warp_prefetch(matrix.packed_block(tile, chunk), count * matrix.packed_block_bytes);
}

// An operand of one group of rows at the start of shared memory, followed by the partial sums.
struct SharedOperand : Operand {
  float* sums;

  __device__ SharedOperand(int rows, int chunks) {
    halves = dynamic_shared<uint4>();
    factors = reinterpret_cast<float*>(halves + rows * chunks * chunk_loads);
    squares = factors + rows * chunks;
    group_rows = rows;
    sums = squares + rows * chunks;
  }

  static size_t bytes(int rows, int chunks, int packed_blocks) {
    return rows *
           (chunks * (chunk_loads * sizeof(uint4) + 2 * sizeof(float)) + packed_blocks * tile_rows * sizeof(float));
  }

  __device__ const uint4* chunk(int index) const { return halves + index * group_rows * chunk_loads; }

  // One output element: the scaled sum over `chunks` consecutive packed blocks from `first_packed_block`.
  __device__ float total(int first_packed_block, int first_factor, int chunks, int row, int tile_row) const {
    float sum = 0;
    for (int i = 0; i < chunks; ++i) {
      sum = fmaf(sums[((first_packed_block + i) * group_rows + row) * tile_rows + tile_row], factors[first_factor + i],
                 sum);
    }
    return sum;
  }
};

}  // namespace silt::cuda
