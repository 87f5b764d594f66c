// One thread block's share of a chained matmul.
#pragma once

#include "backend/cuda/chain/chain.h"
#include "backend/cuda/matmul/operand.cuh"

namespace silt::cuda {

inline constexpr int consumer_threads = 32 * consumer_warps;

__device__ inline void sync_consumers() { named_barrier_sync<consumer_threads>(); }

// A block has begun a matmul when all its warps have finished the previous one.
enum class Arrival : uint8_t { begun, staged };

// The matrices of a matmul that share a layout. Their tiles are interleaved: the first of each, the second of each, and
// so on.
struct InterleavedMatrices {
  Matrix matrix;  // starts at the thread block's first packed block of the first matrix
  FastDivisor blocks_per_load;
};

// Here operand_at, factors_at and sums_at are shared memory addresses, not offsets.
struct alignas(16) Task : MatmulPlan {
  InterleavedMatrices matrix_sets[2];
  int64_t matrix_stride;  // between interleaved matrices
  const float* bias;
  float* out;
  float* polled;
  int split_group;
  int first_chunk;
  int first_tile;
  int tiles;

  __device__ __forceinline__ void describe(const ChainedMatmul& matmul) {
    const int own_group = matmul.group_blocks.quotient(blockIdx.x);
    const int member = matmul.group_blocks.remainder(blockIdx.x);
    const TileAssignment& assignment = matmul.segments[segment_of_block(matmul, member)];
    const int start = (member - assignment.first_block) * assignment.block_tiles;
    const int chunk = own_group * matmul.chunks.value;
    const auto matrix_set = [&](const TileAssignment& of) {
      InterleavedMatrices own{of.matrix, of.blocks_per_load};
      own.matrix.packed_blocks = of.matrix.packed_block(start, chunk);
      return own;
    };
    const uint32_t shared = shared_address(dynamic_shared<std::byte>());
    static_cast<MatmulPlan&>(*this) = matmul;
    matrix_sets[0] = matrix_set(assignment);
    matrix_sets[1] = matrix_set(matmul.segments[1]);
    matrix_stride = (matmul.streams != nullptr ? assignment.matrix.packed_block(assignment.matrix.tiles(), 0)
                                               : matmul.segments[1].matrix.packed_blocks) -
                    assignment.matrix.packed_blocks;
    bias = assignment.bias;
    out = assignment.out;
    polled = assignment.polled;
    split_sums = matmul.split_sums + assignment.first_sum;
    split_group = own_group;
    first_chunk = chunk;
    first_tile = start;
    tiles = own_group < matmul.split_groups && start >= 0
                ? max(0, min(assignment.block_tiles, assignment.matrix.tiles() - start))
                : 0;
    operand_at = matmul.operand_at + shared;
    factors_at = matmul.factors_at + shared;
    sums_at = matmul.sums_at + shared;
    if (own_group + 1 == matmul.split_groups) chunks = matmul.last_chunks;
    if (member != matmul.writing_block) write.out = write.normed = write.out_polled = write.normed_polled = nullptr;
  }

  // Called by one thread.
  __device__ void arrive(Arrival at) const {
    if (arrivals != nullptr) increment_relaxed(arrivals + static_cast<int>(at));
  }

  // Called by a whole warp. A counter starts from `not_ready`, which is -1.
  __device__ void await_all(Arrival at) const {
    if (arrivals == nullptr) return;
    while (__any_sync(all_lanes, load_relaxed(arrivals + static_cast<int>(at)) != gridDim.x - 1)) continue;
  }

  __device__ int set_count() const { return interleave.value == matrices ? 1 : 2; }

  // The packed blocks in `tile_count` tiles of one matrix set. They form runs of the thread block's chunks.
  __device__ int set_packed_blocks(int tile_count) const { return tile_count * interleave.value * chunks.value; }

  __device__ const std::byte* run_start(int matrix_set, int run) const {
    return matrix_sets[matrix_set].matrix.packed_block(interleave.quotient(run), 0) +
           interleave.remainder(run) * matrix_stride;
  }

  __device__ Operand operand() const {
    auto* factors = shared_at<float>(factors_at);
    return {shared_at<uint4>(operand_at), factors, factors + rows.value * chunks.value};
  }

  __device__ float* row_factors() const { return shared_at<float>(factors_at) - max_chained_rows; }

  // [row, tile_rows] for each packed block of a pass.
  __device__ float* sums(int packed_block) const {
    return shared_at<float>(sums_at) + packed_block * rows.value * tile_rows;
  }
};

}  // namespace silt::cuda
