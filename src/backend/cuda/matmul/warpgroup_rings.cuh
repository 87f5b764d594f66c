// The shared memory of the warpgroup GEMM, and the producers that fill its ring buffers by TMA. Each consumer warpgroup
// has a ring of packed blocks. The operand's ring is the same in both blocks of a worker, and each multicasts half of
// it, since the L2 cache could not feed them apart.
#pragma once

#include "backend/cuda/matmul/operand.cuh"
#include "backend/cuda/matmul/warpgroup_plan.h"
#include "backend/cuda/quant/packed_block.cuh"
#include "backend/cuda/runtime/wgmma.cuh"

namespace silt::cuda {

inline constexpr int group_warps = warpgroup_threads / 32;
inline constexpr int max_gemm_slots = 12;
inline constexpr int swizzle_alignment = 1024;

// A slot of the operand's ring holds this many of a chunk's four slices.
constexpr int slot_slices(int rows) { return rows == 128 ? 2 : 4; }
constexpr int slice_bytes(int rows) { return rows * swizzled_row_bytes; }
constexpr int operand_slot_bytes(int rows) { return slot_slices(rows) * slice_bytes(rows); }
constexpr int operand_slots(int rows) { return rows == 64 ? 3 : 4; }
constexpr int factor_bytes(int rows) { return 2 * operand_slots(rows) * rows * sizeof(float); }

// The grid is [concurrent group, worker and then further groups, block of the worker].
struct WarpgroupGemm {
  Matmul matmul;  // without sums, the kernel writes the outputs itself
  Operand operand;
  WrapAround schedule;
  int workers;
  uint32_t* handed_over;  // by block and consumer warp
  int weight_slots;
  int tile_bytes;  // in a slot of weights

  __device__ int worker() const { return blockIdx.y % workers; }
  __device__ int row_group() const { return blockIdx.y / workers * gridDim.x + blockIdx.x; }
  __device__ const MatmulSegment& segment(const ItemPart& part) const {
    return matmul.segments[segment_of_block(matmul, part.block)];
  }
  __device__ int tile(const ItemPart& part, int warp) const {
    return ((part.block - segment(part).first_block) * worker_blocks + blockIdx.z) * block_warps + warp;
  }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

struct RingBarriers {
  uint64_t full[max_gemm_slots];
  uint64_t empty[max_gemm_slots];
};

// One warp's position in a ring buffer. A lone warp is slow at address arithmetic, so the addresses are kept.
class RingCursor {
 public:
  __device__ RingCursor(RingBarriers& barriers, int slots, uint32_t first_slot, int slot_bytes)
      : barriers_(warp_uniform(shared_address(&barriers))),
        first_(warp_uniform(first_slot)),
        slots_(slots),
        slot_bytes_(slot_bytes) {}

  __device__ uint32_t address() const { return first_ + slot_ * slot_bytes_; }
  __device__ int place_in_two_laps() const { return 2 * slot_ + parity_; }
  __device__ uint64_t* full() const { return shared_at<RingBarriers>(barriers_)->full + slot_; }
  __device__ uint64_t* empty() const { return shared_at<RingBarriers>(barriers_)->empty + slot_; }
  __device__ void await_full() const { mbarrier_wait(full(), parity_); }
  __device__ void await_empty() const { mbarrier_wait(empty(), parity_ ^ 1); }

  __device__ void advance() {
    if (++slot_ < slots_) return;
    slot_ = 0;
    parity_ ^= 1;
  }

 private:
  uint32_t barriers_;
  uint32_t first_;
  int slots_;
  int slot_bytes_;
  int slot_ = 0;
  int parity_ = 0;
};

// The shared memory holds the operand's slots, the factors that come with them, and the slots of weights. Factors last
// for two laps, so they can be read after their slot is released.
template <int rows>
struct Rings {
  RingCursor operand;
  uint32_t first_factor;
  RingCursor weights;  // at that warp's tile

  __device__ Rings(const WarpgroupGemm& gemm, RingBarriers (&barriers)[3], int warpgroup, int warp)
      : operand(barriers[2], operand_slots(rows),
                round_up(shared_address(dynamic_shared<std::byte>()), swizzle_alignment), operand_slot_bytes(rows)),
        first_factor(operand.address() + operand_slots(rows) * operand_slot_bytes(rows)),
        weights(barriers[warpgroup], gemm.weight_slots, first_factor + factor_bytes(rows) + warp * gemm.tile_bytes,
                block_warps * gemm.tile_bytes) {}

  __device__ uint32_t factors() const { return first_factor + operand.place_in_two_laps() * rows * sizeof(float); }
};

// Called by a warp. One lane copies the codes of each tile and the scales after them, and another those scales if they
// lie apart.
__device__ __forceinline__ void produce_weights(const WarpgroupGemm& gemm, RingCursor ring, int warpgroup) {
  const uint64_t policy = eviction_policy(gridDim.x == 1);
  const int warp = warpgroup * group_warps + lane_index() % group_warps;
  const int role = lane_index() / group_warps;
  gemm.schedule.each_part(gemm.worker(), [&](const ItemPart& part) {
    const Matrix& matrix = gemm.segment(part).matrix;
    const int pieces = packed_block_pieces(matrix.codes);
    const int piece_bytes = piece_planes(matrix.codes) * plane_bytes;
    const std::byte* from = matrix.packed_block(min(gemm.tile(part, warp), matrix.tiles() - 1), part.begin);
    for (int left = part.end - part.begin; left > 0; --left, from += matrix.packed_block_bytes) {
      for (int piece = 0; piece < pieces; ++piece, ring.advance()) {
        const int scale_bytes = piece == 0 ? matrix.scale_bytes() : 0;
        const uint32_t to = ring.address() + lane_index() % group_warps * gemm.tile_bytes;
        ring.await_empty();
        if (lane_index() == 0) mbarrier_expect(ring.full(), group_warps * (piece_bytes + scale_bytes));
        __syncwarp();
        if (role == 0)
          tma_copy(to, from + piece * piece_bytes, piece_bytes + (pieces == 1 ? scale_bytes : 0), ring.full(), policy);
        if (role == 1 && pieces > 1 && scale_bytes > 0)
          tma_copy(to + piece_bytes, from + pieces * piece_bytes, scale_bytes, ring.full(), policy);
      }
    }
  });
}

// Called by one thread. A chunk's factors come with its last slot.
template <int rows>
__device__ __forceinline__ void produce_operand(const WarpgroupGemm& gemm, Rings<rows> rings) {
  constexpr int chunk_slots = packed_block_groups / slot_slices(rows);
  constexpr int bytes = operand_slot_bytes(rows);
  constexpr int own_bytes = bytes / worker_blocks;
  RingCursor& ring = rings.operand;
  const int first = gemm.row_group() * gemm.schedule.chunks;
  await_inputs();
  gemm.schedule.each_part(gemm.worker(), [&](const ItemPart& part) {
    for (int index = (first + part.begin) * chunk_slots; index < (first + part.end) * chunk_slots; ++index) {
      const int more_bytes = (index + 1) % chunk_slots == 0 ? rows * sizeof(float) : 0;
      ring.await_empty();
      mbarrier_expect(ring.full(), bytes + more_bytes);
      tma_multicast<worker_blocks>(
          ring.address() + blockIdx.z * own_bytes,
          gemm.operand.halves + (index * worker_blocks + blockIdx.z) * (own_bytes / sizeof(uint4)), own_bytes,
          ring.full());
      if (more_bytes > 0) {
        tma_copy(rings.factors(), gemm.operand.factors + index / chunk_slots * rows, more_bytes, ring.full(),
                 eviction_policy(false));
      }
      ring.advance();
    }
  });
  // The block must outlast the other one's arrivals.
  for (int left = operand_slots(rows); left > 0; --left, ring.advance()) ring.await_empty();
}

#endif

}  // namespace silt::cuda
