// Slots in shared memory that a few warps fill with runs of units, taking turns, and the block's others empty.
// A load is one filling of a slot. Both sides count the loads, and know which units each has.
#pragma once

#include <algorithm>

#include "backend/cuda/math.cuh"
#include "backend/cuda/weights.h"

namespace silt::cuda {

// Divides small numbers without the long integer sequence.
struct Divisor {
  int value;
  uint32_t inverse;

  Divisor() = default;
  explicit Divisor(int of) : value(of), inverse(ceil_div(1U << 31U, of)) {}
  __device__ int quotient(int number) const { return __umulhi(2 * number, inverse); }
  __device__ int remainder(int number) const { return number - quotient(number) * value; }
};

class Ring {
 public:
  static constexpr int slot_bytes = 10240;
  static constexpr int most_slots = 24;
  static constexpr int most_units = 4;  // of a load
  static constexpr int feeders = 4;     // one warp alone would be the limit while its scheduler is busy
  static constexpr int most_takers = 16;

  // A barrier tells its turns apart only by their parity, so no warp may wait for a load before the one that had its
  // barrier last is over. A taker waits at most most_takers + 1 loads beyond its last, and the feeders stay close.
  static constexpr int barrier_count = 64;

  struct Barriers {
    uint64_t filled[barrier_count];
    uint64_t emptied[barrier_count];
  };

  static int load_units(const Matrix& matrix) { return std::min(most_units, slot_bytes / matrix.unit_bytes); }

  // By so many warps, before a barrier of the block. Lanes could not share the work, as they would take turns.
  template <int warps>
  static __device__ void prepare(Barriers& barriers, int warp) {
    if (lane_index() != 0) return;
#pragma unroll
    for (int first = 0; first < barrier_count; first += warps) {
      make_barrier(barriers.filled + first + warp, copy_arrivals);
      make_barrier(barriers.emptied + first + warp, most_units);
    }
    show_barriers_to_copies();
  }

  // The slots lie at the start of the dynamic shared memory.
  __device__ Ring(Barriers& barriers, const Divisor& slots) : barriers_(barriers), slots_(slots) {}

  // Long queues in the memory system hold up every block's inputs and outs. So a load starts only if few are under way,
  // or if the block is running out of weights.
  __device__ __forceinline__ void fill(int load, const std::byte* from, int units, int unit_bytes) const {
    if (load >= slots_.value) await(barriers_.emptied, load - slots_.value);
    while (!is_over(barriers_.filled, load - few) && !is_over(barriers_.emptied, load - reserve)) __nanosleep(60);
    warp_copy(slot(load), from, units * unit_bytes, barrier(barriers_.filled, load));
    if (lane_index() < most_units - units) arrive_at_barrier(barrier(barriers_.emptied, load));
  }

  __device__ const std::byte* take(int load) const {
    await(barriers_.filled, load);
    return slot(load);
  }

  // Once for each unit, by the warp that has used what it read of it. A read that is only started could be overtaken
  // by the next copy.
  __device__ void give_back(int load) const {
    __syncwarp();
    if (lane_index() == 0) arrive_at_barrier(barrier(barriers_.emptied, load));
  }

 private:
  // Being odd, they make each feeder wait for all the others in turn.
  static constexpr int few = 3;
  static constexpr int reserve = 7;

  static __device__ uint64_t* barrier(uint64_t* all, uint32_t load) { return all + load % barrier_count; }
  static __device__ void await(uint64_t* all, uint32_t load) {
    await_barrier(barrier(all, load), load / barrier_count % 2);
  }

  static __device__ bool is_over(uint64_t* all, int load) {
    return load < 0 || __any_sync(all_lanes, has_turned(barrier(all, load), load / barrier_count % 2));
  }

  __device__ std::byte* slot(int load) const {
    return dynamic_shared<std::byte>() + slots_.remainder(load) * slot_bytes;
  }

  Barriers& barriers_;
  const Divisor& slots_;
};

}  // namespace silt::cuda
