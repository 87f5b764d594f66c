#include "backend/cuda/chain/shared_memory.h"

namespace silt::cuda {
namespace {

constexpr int min_pass_packed_blocks = 3 * consumer_warps;
constexpr int reserved_shared_bytes = 7 * 1024;  // for the kernels before and after, which overlap with a chain
constexpr int float_bytes = sizeof(float);
constexpr int row_factor_bytes = max_chained_rows * float_bytes;

int halves_bytes(const ChainedMatmul& matmul) { return matmul.rows.value * row_stride(matmul.chunks.value) * 16; }

int factor_bytes(const ChainedMatmul& matmul) {
  return round_up(2 * matmul.rows.value * matmul.chunks.value * float_bytes, 16);
}

// The factors, and a FusedStreamWrite's scales and squares.
int side_bytes(const ChainedMatmul& matmul) {
  const int folded = matmul.chunks.value * chunk_columns + max_chained_rows * matmul.write.stream_chunks.value;
  return row_factor_bytes + factor_bytes(matmul) + (matmul.write.y != nullptr ? folded : 0) * float_bytes;
}

// The partial sums of one tile of each matrix.
int sum_bytes(const ChainedMatmul& matmul) {
  return matmul.matrices * matmul.chunks.value * matmul.rows.value * tile_rows * float_bytes;
}

// The partial sums of enough packed blocks to keep the warps busy for a pass.
int min_sum_bytes(const ChainedMatmul& matmul) {
  return ceil_div(min_pass_packed_blocks, matmul.matrices * matmul.chunks.value) * sum_bytes(matmul);
}

// The shared memory that a matmul needs besides the ring buffer.
int work_bytes(const ChainedMatmul& matmul) {
  return side_bytes(matmul) + halves_bytes(matmul) + min_sum_bytes(matmul);
}

}  // namespace

int shared_budget(const Device& device) {
  return device.max_shared_bytes() - (device.runs_sm_90_code() ? reserved_shared_bytes : 0);
}

bool fits(const ChainedMatmul& matmul, const Device& device) { return work_bytes(matmul) <= shared_budget(device) / 2; }

int codebook_bytes(std::span<const ChainedMatmul> matmuls) {
  int bytes = 0;
  for (const ChainedMatmul& matmul : matmuls) {
    for (const TileAssignment& segment : matmul.segments)
      bytes = std::max(bytes, 1024 * segment.matrix.codebook_kilobytes);
  }
  return bytes;
}

int lay_out(std::span<ChainedMatmul> matmuls, int budget) {
  const int max_work = work_bytes(*std::ranges::max_element(matmuls, {}, work_bytes));
  const int slots = std::min(max_ring_slots, (budget - ring_barrier_bytes - max_work) / ring_slot_bytes);
  const int start = ring_barrier_bytes + slots * ring_slot_bytes;
  for (ChainedMatmul& matmul : matmuls) {
    const int sums_at = start + side_bytes(matmul) + halves_bytes(matmul);
    matmul.factors_at = start + row_factor_bytes;
    matmul.operand_at = start + side_bytes(matmul);
    matmul.sums_at = sums_at;
    matmul.pass_tiles = (budget - sums_at) / sum_bytes(matmul);
  }
  return slots;
}

}  // namespace silt::cuda
