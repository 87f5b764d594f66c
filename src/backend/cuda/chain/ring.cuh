// Slots in shared memory that a few warps fill with units, taking turns, and the block's others empty.
// Both sides count the loads, and know which units each has.
#pragma once

#include "backend/cuda/chain/chain.h"
#include "backend/cuda/runtime/math.cuh"

namespace silt::cuda {

class Ring {
 public:
  static constexpr int producer_warps = 4;  // one warp alone would be the limit while its scheduler is busy
  static constexpr int max_consumers = 16;

  // The barriers lie at the start of the dynamic shared memory, and then the slots.
  __device__ explicit Ring(const FastDivisor& slots)
      : start_(warp_uniform(shared_address(dynamic_shared<std::byte>()))), slots_(slots) {}

  // By so many warps, before a barrier of the block. Lanes could not share the work, as they would take turns.
  template <int warps>
  __device__ void prepare(int warp) const {
    if (lane_index() != 0) return;
#pragma unroll
    for (int first = 0; first < barrier_count; first += warps) {
      mbarrier_init(full_barriers() + first + warp, copy_arrivals(max_blocks_per_load));
      mbarrier_init(empty_barriers() + first + warp, max_blocks_per_load);
    }
    if (warp == 0) mbarrier_init(consuming(), 1);
    fence_async_proxy();
  }

  // By one thread, as the takers start on a link and as they end it.
  __device__ void toggle_consuming() const { mbarrier_arrive(consuming()); }

  // What one of a load's lanes copies: nothing, if another lane's piece covers its unit or there is no such unit.
  struct Piece {
    const std::byte* from;
    int offset;  // in the slot
    int bytes;
    bool has_packed_block;
  };

  // By a whole warp, whose lanes each take a unit of its next so many loads. `load` is the lane's.
  __device__ __forceinline__ void fill(int load, const Piece& piece, int count) const {
    std::byte* to = slot(load) + piece.offset;
#pragma unroll 1
    for (int step = 0; step < count; ++step) {
      if (lane_index() == step * max_blocks_per_load) await_free_slot(load);
      __syncwarp();
      const bool is_active = lane_index() / max_blocks_per_load == step;
      bulk_copy(is_active, to, piece.from, piece.bytes, barrier(full_barriers(), load));
      if (is_active && !piece.has_packed_block) mbarrier_arrive(barrier(empty_barriers(), load));
    }
  }

  __device__ const std::byte* acquire(int load) const {
    await(full_barriers(), load);
    return slot(load);
  }

  // Once for each unit, by the warp that has used what it read of it. A read that is only started could be overtaken
  // by the next copy.
  __device__ void release(int load) const {
    __syncwarp();
    if (lane_index() == 0) mbarrier_arrive(barrier(empty_barriers(), load));
  }

 private:
  // A barrier tells its turns apart only by their parity, so no warp may wait for a load before the one that had its
  // barrier last is over. A taker waits at most max_consumers + 1 loads beyond its last, and the feeders stay close.
  static constexpr int barrier_count = 64;
  static_assert((2 * barrier_count + 1) * sizeof(uint64_t) <= ring_barrier_bytes);

  // Long queues in the memory system hold up every block's mail. So a load starts only if few are under way, the fewest
  // while the takers wait for mail, or if they are running out of weights.
  __device__ __forceinline__ void await_free_slot(int load) const {
    constexpr int min_in_flight = 1;
    constexpr int max_in_flight = 4;
    constexpr int min_buffered = 5;
    if (load >= slots_.value) await(empty_barriers(), load - slots_.value);
    while (true) {
      const bool is_idle = is_complete(full_barriers(), load - min_in_flight);
      const bool is_starving = is_complete(empty_barriers(), load - min_buffered);
      const bool has_headroom = is_complete(full_barriers(), load - max_in_flight);
      const bool is_consuming = mbarrier_test(consuming(), 0);
      if (is_idle || is_starving || (has_headroom && is_consuming)) return;
      __nanosleep(32);
    }
  }

  static __device__ uint64_t* barrier(uint64_t* all, uint32_t load) { return all + load % barrier_count; }
  static __device__ int parity(uint32_t load) { return load / barrier_count % 2; }
  static __device__ void await(uint64_t* all, int load) { mbarrier_wait(barrier(all, load), parity(load)); }

  // Before the first load lies a turn that counts as over.
  static __device__ bool is_complete(uint64_t* all, int load) {
    return mbarrier_test(barrier(all, load), parity(load));
  }

  __device__ uint64_t* full_barriers() const { return shared_at<uint64_t>(start_); }
  __device__ uint64_t* empty_barriers() const { return full_barriers() + barrier_count; }
  __device__ uint64_t* consuming() const { return empty_barriers() + barrier_count; }

  __device__ std::byte* slot(int load) const {
    return shared_at<std::byte>(start_) + ring_barrier_bytes + slots_.remainder(load) * ring_slot_bytes;
  }

  uint32_t start_;
  const FastDivisor& slots_;
};

}  // namespace silt::cuda
