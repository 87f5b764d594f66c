// The feeders of a chain's block. They stream its tiles of all the links through the ring, and never wait for an input.
#pragma once

#include "backend/cuda/chain/polled_buffer.cuh"
#include "backend/cuda/chain/ring.cuh"
#include "backend/cuda/chain/task.cuh"

namespace silt::cuda {

inline constexpr int ahead_bytes = 256 * 1024;  // of the next chain, which a block calls into the L2 cache

// A lane's piece of the load that has a weave's units from `first` to `end`.
__device__ __forceinline__ Ring::Piece own_piece(const Task& task, int weave, int first, int end) {
  const int unit_bytes = task.weaves[weave].matrix.unit_bytes;
  const int unit = first + lane_index() % max_load_units;
  const int chunk = task.chunks.remainder(unit);
  const bool unbroken = task.woven.value == 1 && task.teams == 1;
  const bool starts = unit < end && (unit == first || (chunk == 0 && !unbroken));
  const int units = unbroken ? end - unit : min(end - unit, task.chunks.value - chunk);
  return {task.run_start(weave, task.chunks.quotient(unit)) + chunk * unit_bytes, (unit - first) * unit_bytes,
          starts ? units * unit_bytes : 0, unit < end};
}

// In the order of multiply_units(). The feeders take the loads in turn, and `load` is this one's next.
__device__ __forceinline__ void stream_weights(const Task& task, const Ring& ring, int& first_load, int& load) {
  for (int done = 0; done < task.tiles; done += task.pass_tiles) {
    const int begin = task.weave_units(done);
    const int end = task.weave_units(min(done + task.pass_tiles, task.tiles));
#pragma unroll 1
    for (int weave = 0; weave < task.weave_count(); ++weave) {
      const Divisor each = task.weaves[weave].load_units;
      const int end_load = first_load + each.quotient(end - begin - 1) + 1;
      while (load < end_load) {
        const int count = min(32 / max_load_units, ceil_div(end_load - load, Ring::feeders));
        const int own = load + lane_index() / max_load_units * Ring::feeders;
        const int first = begin + (own - first_load) * each.value;
        ring.fill(own, own_piece(task, weave, first, min(first + each.value, end)), count);
        load += count * Ring::feeders;
      }
      first_load = end_load;
    }
  }
}

__device__ __forceinline__ void prefetch_weights(const Task& task) {
  const int run_bytes = task.chunks.value * task.weaves[0].matrix.unit_bytes;
#pragma unroll 1
  for (int run = 0, left = ahead_bytes; run < task.tiles * task.woven.value && left > 0; ++run, left -= run_bytes)
    warp_prefetch(task.run_start(0, run), min(run_bytes, left));
}

__device__ __forceinline__ void feed(const Chain& chain, const Task* tasks, const Ring& ring, int feeder) {
  int loads = 0;
  int load = feeder;
  for (int link = 0; link < chain.count; ++link) stream_weights(tasks[link], ring, loads, load);
  await_copies();
  if (feeder == 0) {
    if (loads > 1) ring.take(loads - 2);  // not much earlier, as it would hold up this chain's loads
    prefetch_weights(tasks[chain.count]);
  }
  await_inputs();
  wipe_mail(chain.stale_mail, feeder, Ring::feeders);
}

}  // namespace silt::cuda
