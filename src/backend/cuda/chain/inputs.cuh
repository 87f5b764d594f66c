// The prologue of a chained matmul: a block stages its input as an F16 operand in shared memory.
#pragma once

#include "backend/cuda/chain/polled_buffer.cuh"
#include "backend/cuda/chain/task.cuh"

namespace silt::cuda {

// Where the lane's eight columns of a chunk go.
__device__ inline uint4* operand_place(const Operand& operand, int chunks, int row, int chunk, uint32_t lane) {
  return operand.halves + row * row_stride(chunks) + chunk * chunk_stride + lane + lane / 8;
}

// The chunks of all rows are distributed over the warps, which load `batch` at once.
template <int batch, bool norm>
__device__ __forceinline__ void stage_input(const Chain& chain, const Task& task, int warp, bool is_first) {
  const Input input = task.input;
  const FastDivisor chunks = task.chunks;
  const Operand operand = task.operand();
  const bool activates = batch == 1 && !norm && task.streams != nullptr;
  const uint32_t lane = fresh_lane_index();
  const bool polls = is_polled(chain, input.x);
  const int count = input.rows * chunks.value;
  for (int first = warp; first < count; first += batch * consumer_warps) {
    Float8 x[batch];
    Float8 scale[batch];
    ChunkPart parts[batch];
#pragma unroll
    for (int i = 0, index = first; i < batch; ++i, index += consumer_warps) {
      const int column = (task.first_chunk + chunks.remainder(index)) * chunk_columns;
      const int width = index < count ? input.columns : 0;
      scale[i] = load_aligned_float8(input.norm_scale, column + 8 * lane, norm ? width : 0);
      parts[i] = {input.x + chunks.quotient(index) * input.columns + column, width - column, lane};
    }
    if (is_first) await_inputs();
    poll_chunks(x, parts, [&](int /*part*/) { return polls; });
#pragma unroll
    for (int i = 0, index = first; i < batch; ++i, index += consumer_warps) {
      if (index >= count) break;
      x[i] = deinterleave(x[i], lane);
      if (activates) x[i] = {each(x[i].low, silu), each(x[i].high, silu)};
      uint4* place = operand_place(operand, chunks.value, chunks.quotient(index), chunks.remainder(index), lane);
      stage_chunk(operand, place, index, x[i], norm, scale[i]);
    }
  }
}

__device__ __forceinline__ void publish_float8(float* polled, float* out, int at, const Float8& x, const Task& task) {
  if (polled != nullptr) {
    store_relaxed(reinterpret_cast<float4*>(polled + at), x.low);
    store_relaxed(reinterpret_cast<float4*>(polled + at + 4), x.high);
  }
  if (out == nullptr) return;
  task.await_all(Arrival::begun);
  store_aligned_float8(out + at, 0, 8, x);
}

// Bit-identical to write_and_normalize(). A warp takes two chunks of the stream; the first is one of the block's own.
__device__ __forceinline__ void stage_written(const Chain& chain, const Task& task, int warp, bool is_first) {
  const FusedStreamWrite& write = task.write;
  const int chunks = write.stream_chunks.value;
  const int stream = write.stream_chunks.quotient(task.first_chunk);
  const auto chunk_of = [&](int i) {
    return write.stream_chunks.remainder(task.first_chunk + warp + i * consumer_warps);
  };
  const bool stages = warp < task.chunks.value;
  const auto column = [&] { return (task.first_chunk + warp) * chunk_columns + 8 * fresh_lane_index(); };
  const auto scales = [&] { return task.operand().factors + round_up(2 * task.rows.value * task.chunks.value, 4); };
  const auto scale = [&] { return scales() + 8 * fresh_thread_index(); };
  const auto stream_squares = [&] { return scales() + task.chunks.value * chunk_columns; };
  if (stages) {
    cp_async(scale(), write.scale + column());
    cp_async(scale() + 4, write.scale + column() + 4);
  }
  if (is_first) await_inputs();
#pragma unroll 1
  for (int row = 0; row < task.rows.value; ++row) {
    const uint32_t lane = fresh_lane_index();
    const int slot = row * write.streams + stream;
    float gate = 0;
    load_relaxed_if(true, gate, write.gates + slot);
    Float8 x[4];  // two of the stream, and two of y
    ChunkPart parts[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int at = (i < 2 ? slot : row) * write.width + chunk_of(i % 2) * chunk_columns;
      parts[i] = {(i < 2 ? write.x : write.y) + at, warp + i % 2 * consumer_warps < chunks, lane};
    }
    const bool polls[2] = {is_polled(chain, write.x), is_polled(chain, write.y)};
    poll_chunks(x, parts, [&](int i) { return polls[i / 2]; });
    poll_until_ready(gate, write.gates + slot, is_polled(chain, write.gates));
    const float strength = write.gain * sigmoid(gate);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (warp + i * consumer_warps >= chunks) break;
      x[i] = deinterleave(add_scaled(x[i], x[2 + i], strength), lane);
      const float squares = warp_sum(dot(x[i], x[i]));
      if (lane == 0) stream_squares()[row * chunks + chunk_of(i)] = squares;
    }
    sync_consumers();
    if (row == 0 && fresh_thread_index() == 0) task.arrive(Arrival::begun);
    if (!stages) continue;
    cp_async_wait_all();
    const Float8 normed =
        x[0] * norm_factor(write.stream(), stream_squares(), row) * load_aligned_float8(scale(), 0, 8);
    const Operand operand = task.operand();
    stage_chunk(operand, operand_place(operand, task.chunks.value, row, warp, lane), row * task.chunks.value + warp,
                normed, false, {});
    publish_float8(write.normed_polled, write.normed, row * task.input.columns + column(), normed, task);
    publish_float8(write.out_polled, write.out, row * task.input.columns + column(), x[0], task);
  }
}

__device__ __forceinline__ void stage(const Chain& chain, const Task& task, int warp, bool is_first) {
  const bool few = task.rows.value * task.chunks.value <= consumer_warps;
  if (task.write.y != nullptr) {
    stage_written(chain, task, warp, is_first);
  } else if (task.input.norm_scale != nullptr) {
    few ? stage_input<1, true>(chain, task, warp, is_first) : stage_input<2, true>(chain, task, warp, is_first);
  } else {
    few || task.streams != nullptr ? stage_input<1, false>(chain, task, warp, is_first)
                                   : stage_input<3, false>(chain, task, warp, is_first);
  }
}

}  // namespace silt::cuda
