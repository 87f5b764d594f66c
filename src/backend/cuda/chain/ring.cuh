// A multi-stage producer-consumer pipeline: a ring buffer in shared memory with full and empty mbarriers. Producer
// warps fill its slots with packed blocks, and consumer warps empty them. Both sides count the loads, and know which
// packed blocks each holds.
#pragma once

#include "backend/cuda/chain/chain.h"
#include "backend/cuda/runtime/math.cuh"

namespace silt::cuda {

class Ring {
 public:
  static constexpr int producer_warps = 4;  // one alone would be the bottleneck while its warp scheduler is busy
  static constexpr int max_consumers = 16;

  // The barriers lie at the start of the dynamic shared memory, and then the slots.
  __device__ explicit Ring(const FastDivisor& slots)
      : start_(warp_uniform(shared_address(dynamic_shared<std::byte>()))), slots_(slots) {}

  // Called by `warps` warps, before a block-wide barrier. Spreading it over lanes would only serialise them.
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

  // Called by one thread when the consumers start multiplying, and again when they finish.
  __device__ void toggle_consuming() const { mbarrier_arrive(consuming()); }

  // What one lane of a load copies: nothing, if another lane's piece covers its packed block or there is no such block.
  struct Piece {
    const std::byte* from;
    int offset;  // in the slot
    int bytes;
    bool has_packed_block;
  };

  // Called by a whole warp for its next `count` loads, with one lane per packed block. `load` is the lane's own.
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

  // Call once per packed block, after the warp has used the data. A read that is merely issued could be overtaken by
  // the next copy.
  __device__ void release(int load) const {
    __syncwarp();
    if (lane_index() == 0) mbarrier_arrive(barrier(empty_barriers(), load));
  }

 private:
  // An mbarrier distinguishes phases only by parity, so no warp may wait for a load until the previous load on the same
  // barrier is complete. A consumer waits at most max_consumers + 1 loads beyond its last, and the producers stay
  // close.
  static constexpr int barrier_count = 64;
  static_assert((2 * barrier_count + 1) * sizeof(uint64_t) <= ring_barrier_bytes);

  // Throttles the loads, because long queues in the memory system delay every block's polling. A load starts only if
  // few are in flight (fewest while the consumers poll), or if the consumers are running out of weights.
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

  // The phase before the first load counts as complete.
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
