// Slots in shared memory that a few warps fill with units, taking turns, and the block's others empty.
// Both sides count the loads, and know which units each has.
#pragma once

#include "backend/cuda/chain/chain.h"
#include "backend/cuda/runtime/math.cuh"

namespace silt::cuda {

class Ring {
 public:
  static constexpr int feeders = 4;  // one warp alone would be the limit while its scheduler is busy
  static constexpr int max_takers = 16;

  // The barriers lie at the start of the dynamic shared memory, and then the slots.
  __device__ explicit Ring(const Divisor& slots)
      : start_(settled(shared_address(dynamic_shared<std::byte>()))), slots_(slots) {}

  // By so many warps, before a barrier of the block. Lanes could not share the work, as they would take turns.
  template <int warps>
  __device__ void prepare(int warp) const {
    if (lane_index() != 0) return;
#pragma unroll
    for (int first = 0; first < barrier_count; first += warps) {
      make_barrier(filled() + first + warp, copy_arrivals(max_load_units));
      make_barrier(emptied() + first + warp, max_load_units);
    }
    if (warp == 0) make_barrier(taking(), 1);
    show_barriers_to_copies();
  }

  // By one thread, as the takers start on a link and as they end it.
  __device__ void toggle_taking() const { arrive_at_barrier(taking()); }

  // What one of a load's lanes copies: nothing, if another lane's piece covers its unit or there is no such unit.
  struct Piece {
    const std::byte* from;
    int offset;  // in the slot
    int bytes;
    bool has_unit;
  };

  // By a whole warp, whose lanes each take a unit of its next so many loads. `load` is the lane's.
  __device__ __forceinline__ void fill(int load, const Piece& piece, int count) const {
    std::byte* to = slot(load) + piece.offset;
#pragma unroll 1
    for (int turn = 0; turn < count; ++turn) {
      if (lane_index() == turn * max_load_units) await_room(load);
      __syncwarp();
      const bool is_due = lane_index() / max_load_units == turn;
      copy_pieces(is_due, to, piece.from, piece.bytes, barrier(filled(), load));
      if (is_due && !piece.has_unit) arrive_at_barrier(barrier(emptied(), load));
    }
  }

  __device__ const std::byte* take(int load) const {
    await(filled(), load);
    return slot(load);
  }

  // Once for each unit, by the warp that has used what it read of it. A read that is only started could be overtaken
  // by the next copy.
  __device__ void give_back(int load) const {
    __syncwarp();
    if (lane_index() == 0) arrive_at_barrier(barrier(emptied(), load));
  }

 private:
  // A barrier tells its turns apart only by their parity, so no warp may wait for a load before the one that had its
  // barrier last is over. A taker waits at most max_takers + 1 loads beyond its last, and the feeders stay close.
  static constexpr int barrier_count = 64;
  static_assert((2 * barrier_count + 1) * sizeof(uint64_t) <= ring_barrier_bytes);

  // Long queues in the memory system hold up every block's mail. So a load starts only if few are under way, the fewest
  // while the takers wait for mail, or if they are running out of weights.
  __device__ __forceinline__ void await_room(int load) const {
    constexpr int fewest = 1;
    constexpr int few = 4;
    constexpr int reserve = 5;
    if (load >= slots_.value) await(emptied(), load - slots_.value);
    while (true) {
      const bool is_idle = is_over(filled(), load - fewest);
      const bool is_short = is_over(emptied(), load - reserve);
      const bool is_calm = is_over(filled(), load - few);
      const bool is_taking = has_turned(taking(), 0);
      if (is_idle || is_short || (is_calm && is_taking)) return;
      __nanosleep(32);
    }
  }

  static __device__ uint64_t* barrier(uint64_t* all, uint32_t load) { return all + load % barrier_count; }
  static __device__ int parity(uint32_t load) { return load / barrier_count % 2; }
  static __device__ void await(uint64_t* all, int load) { await_barrier(barrier(all, load), parity(load)); }

  // Before the first load lies a turn that counts as over.
  static __device__ bool is_over(uint64_t* all, int load) { return has_turned(barrier(all, load), parity(load)); }

  __device__ uint64_t* filled() const { return shared_at<uint64_t>(start_); }
  __device__ uint64_t* emptied() const { return filled() + barrier_count; }
  __device__ uint64_t* taking() const { return emptied() + barrier_count; }

  __device__ std::byte* slot(int load) const {
    return shared_at<std::byte>(start_) + ring_barrier_bytes + slots_.remainder(load) * ring_slot_bytes;
  }

  uint32_t start_;
  const Divisor& slots_;
};

}  // namespace silt::cuda
