// The routed experts of one row, as two ordinary matmuls of a chain: a GLU whose rows are those of the chosen experts
// in turn, and a down projection with one of them in each K split. Only the producers need to know which experts they
// are.
#pragma once

#include "backend/cuda/chain/polled_buffer.cuh"
#include "backend/cuda/chain/ring.cuh"
#include "backend/cuda/chain/task.cuh"
#include "backend/cuda/ops/routing.cuh"

namespace silt::cuda {

// A consumer may read it once it has had weights from the ring.
struct ChosenExperts {
  __align__(16) float logits[ChainedExperts::max_count];
  float weights[max_splits];  // by slot
  int down_tiles[max_splits];
};

__device__ inline ChosenExperts& chosen_experts() {
  __shared__ ChosenExperts chosen;
  return chosen;
}

// Called by one producer warp. Points the block's GLU at its expert, and prefetches that.
__device__ __forceinline__ void choose_experts(const Chain& chain, Task& gate_up, const Task& down) {
  const ChainedExperts& experts = chain.experts;
  ChosenExperts& chosen = chosen_experts();
  const int lane = fresh_lane_index();
  Float8 logits[1];
  const ChunkPart parts[1] = {{experts.logits, experts.count, static_cast<uint32_t>(lane)}};
  await_inputs();
  poll_chunks(logits, parts, [&](int /*part*/) { return is_polled(chain, experts.logits); });
  store_aligned_float8(chosen.logits, 8 * lane, experts.count, deinterleave(logits[0], lane));
  __syncwarp();
  const int choice = warp_top_k<ChainedExperts::max_count / 32>(chosen.logits, experts.count, experts.used);

  const int own_slot = experts.hidden_tiles.quotient(gate_up.first_tile);
  const int shift =
      __shfl_sync(all_lanes, choice, own_slot) * experts.gate_up_step - own_slot * experts.hidden_tiles.value;
  if (lane < 2) {
    Matrix& matrix = gate_up.matrix_sets[lane].matrix;
    matrix.packed_blocks = matrix.packed_block(shift, 0);
    prefetch(matrix.packed_blocks, gate_up.tiles * matrix.chunks * matrix.packed_block_bytes);
  }
  const float weight =
      RoutingSoftmax(chosen.logits, experts.count, experts.used, experts.normalized, choice).probability(choice);
  if (lane >= max_splits) return;
  chosen.weights[lane] = lane < experts.used ? weight : 0;
  chosen.down_tiles[lane] = choice * down.matrix_sets[0].matrix.tiles();
}

// A lane's piece of the load that covers the down projection's packed blocks from `first` to `end`.
__device__ __forceinline__ Ring::Piece expert_piece(const Task& task, int first, int end) {
  const Matrix& matrix = task.matrix_sets[0].matrix;
  const int packed_block = first + lane_index() % max_blocks_per_load;
  const int slot = task.chunks.remainder(packed_block) / matrix.chunks;
  const int chunk = task.chunks.remainder(packed_block) - slot * matrix.chunks;
  const bool starts = packed_block < end && (packed_block == first || chunk == 0);
  return {matrix.packed_block(chosen_experts().down_tiles[slot] + task.chunks.quotient(packed_block), chunk),
          (packed_block - first) * matrix.packed_block_bytes,
          starts ? min(end - packed_block, matrix.chunks - chunk) * matrix.packed_block_bytes : 0, packed_block < end};
}

}  // namespace silt::cuda
