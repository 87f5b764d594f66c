// The producer warps of the chain kernel. They stream the block's tiles of all matmuls through the ring buffer, and
// wait for no input but the logits that choose experts.
#pragma once

#include "backend/cuda/chain/experts.cuh"
#include "backend/cuda/chain/polled_buffer.cuh"
#include "backend/cuda/chain/ring.cuh"
#include "backend/cuda/chain/task.cuh"

namespace silt::cuda {

inline constexpr int prefetch_bytes = 256 * 1024;  // of the next chain's weights, per block, into the L2 cache

// A lane's piece of the load that covers a matrix set's packed blocks from `first` to `end`.
__device__ __forceinline__ Ring::Piece own_piece(const Task& task, int matrix_set, int first, int end) {
  const int packed_block_bytes = task.matrix_sets[matrix_set].matrix.packed_block_bytes;
  const int packed_block = first + lane_index() % max_blocks_per_load;
  const int chunk = task.chunks.remainder(packed_block);
  const bool contiguous = task.interleave.value == 1 && task.split_groups == 1;
  const bool starts = packed_block < end && (packed_block == first || (chunk == 0 && !contiguous));
  const int packed_blocks = contiguous ? end - packed_block : min(end - packed_block, task.chunks.value - chunk);
  return {task.run_start(matrix_set, task.chunks.quotient(packed_block)) + chunk * packed_block_bytes,
          (packed_block - first) * packed_block_bytes, starts ? packed_blocks * packed_block_bytes : 0,
          packed_block < end};
}

// In the order of multiply_packed_blocks(). The producers take loads round-robin, and `load` is this one's next.
template <bool has_experts>
__device__ __forceinline__ void stream_weights(const Task& task, const Ring& ring, int& first_load, int& load) {
  for (int done = 0; done < task.tiles; done += task.pass_tiles) {
    const int begin = task.set_packed_blocks(done);
    const int end = task.set_packed_blocks(min(done + task.pass_tiles, task.tiles));
#pragma unroll 1
    for (int matrix_set = 0; matrix_set < task.set_count(); ++matrix_set) {
      const FastDivisor each = task.matrix_sets[matrix_set].blocks_per_load;
      const int end_load = first_load + each.quotient(end - begin - 1) + 1;
      while (load < end_load) {
        const int count = min(32 / max_blocks_per_load, ceil_div(end_load - load, Ring::producer_warps));
        const int own = load + lane_index() / max_blocks_per_load * Ring::producer_warps;
        const int first = begin + (own - first_load) * each.value;
        const int last = min(first + each.value, end);
        ring.fill(own,
                  has_experts && task.sums_experts ? expert_piece(task, first, last)
                                                   : own_piece(task, matrix_set, first, last),
                  count);
        load += count * Ring::producer_warps;
      }
      first_load = end_load;
    }
  }
}

__device__ __forceinline__ void prefetch_weights(const Task& task) {
  const int run_bytes = task.chunks.value * task.matrix_sets[0].matrix.packed_block_bytes;
#pragma unroll 1
  for (int run = 0, left = prefetch_bytes; run < task.tiles * task.interleave.value && left > 0;
       ++run, left -= run_bytes)
    warp_prefetch(task.run_start(0, run), min(run_bytes, left));
}

template <bool has_experts>
__device__ __forceinline__ void run_producer(const Chain& chain, Task* tasks, const Ring& ring, int producer) {
  int loads = 0;
  int load = producer;
  for (int matmul = 0; matmul < chain.count; ++matmul) {
    if (has_experts && matmul == chain.experts.gate_up) {
      if (producer == 0) choose_experts(chain, tasks[matmul], tasks[matmul + 1]);
      named_barrier_sync<32 * Ring::producer_warps>(2);
    }
    stream_weights<has_experts>(tasks[matmul], ring, loads, load);
  }
  cp_async_wait_all();
  if (producer == 0) {
    if (loads > 1) ring.acquire(loads - 2);  // any earlier, the prefetch would delay this chain's loads
    prefetch_weights(tasks[chain.count]);
  }
  await_inputs();
  reset_polled(chain.stale_polled, producer, Ring::producer_warps);
}

}  // namespace silt::cuda
