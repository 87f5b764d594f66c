// Causal FlashAttention over the paged KV cache on Hopper: warp-specialised, with WGMMA. A block takes a tile of rows
// and two query heads that share their keys, one for each consumer warpgroup. The two drift apart, so that one's
// softmax overlaps the other's products. A third warpgroup copies pages, which TMA could not swizzle without a tensor
// map for each.
#pragma once

#include "backend/cuda/attention/attention.cuh"
#include "backend/cuda/runtime/wgmma.cuh"

namespace silt::cuda::warpgroup_prefill {

inline constexpr int block_heads = 2;
inline constexpr int threads = (block_heads + 1) * warpgroup_threads;
inline constexpr int stages = 5;  // each holds a page's keys or its values
inline constexpr int alignment = 1024;
inline constexpr int slice_columns = 64;  // a tile is slices of 128 bytes a row, with the 128-byte swizzle
inline constexpr int slice_bytes = page_tokens * slice_columns * sizeof(uint16_t);
static_assert(RowTile::max_rows == page_tokens);

constexpr int tile_bytes(int size) { return size / slice_columns * slice_bytes; }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// The ring's stages, and then each head's queries.
template <int size>
struct Tiles {
  uint32_t memory;
  uint64_t* full;
  uint64_t* empty;

  __device__ uint32_t address(int slot) const { return memory + slot * tile_bytes(size); }

  // By the producer's threads. The rows that are not present become zeros.
  __device__ __forceinline__ void start_load(int slot, const uint16_t* from, int stride, int present_rows) const {
    const int cell = threadIdx.x % 8;
    const int first_row = threadIdx.x % warpgroup_threads / 8;
    const uint32_t place = address(slot) + 128 * first_row + 16 * (cell ^ first_row % 8);
#pragma unroll
    for (int rows = 0; rows < page_tokens; rows += warpgroup_threads / 8) {
      const bool present = first_row + rows < present_rows;
      const uint16_t* row = from + (present ? (first_row + rows) * stride + 8 * cell : 0);
#pragma unroll
      for (int slice = 0; slice < size / slice_columns; ++slice)
        cp_async(shared_at<std::byte>(place + 128 * rows + slice * slice_bytes), row + slice * slice_columns, present);
    }
    cp_async_arrive(full + slot);
  }

  __device__ __forceinline__ uint64_t await(int slot, int parity) const {
    mbarrier_wait(full + slot, parity);
    fence_async_proxy();
    return wgmma_descriptor(address(slot));
  }

  // The ring's tile of this index.
  __device__ uint64_t await(int index) const { return await(index % stages, index / stages % 2); }
  __device__ void release(int index) const {
    if (lane_index() == 0) mbarrier_arrive(empty + index % stages);
  }
};

template <int size>
__device__ __forceinline__ void produce(const AttentionParams& op, const Tiles<size>& tiles, uint16_t* const* pages,
                                        int kv_head, int end) {
#pragma unroll 1
  for (int index = 0; index < 2 * ceil_div(end, page_tokens); ++index) {
    const uint16_t* from = op.keys_in(pages[index / 2], kv_head) + index % 2 * op.keys_to_values();
    if (index >= stages) mbarrier_wait(tiles.empty + index % stages, (index / stages - 1) % 2);
    tiles.start_load(index % stages, from, size, end - index / 2 * page_tokens);
  }
  cp_async_wait_all();
}

// `first_masked` is the position after the warp's first query.
template <int size>
__device__ __forceinline__ void consume(const Tiles<size>& tiles, uint64_t queries, float scale, int first_masked,
                                        int end, OnlineSoftmax<size>& softmax) {
  auto& slices = reinterpret_cast<float (&)[size / slice_columns][slice_columns / 2]>(softmax.accumulator);
#pragma unroll 1
  for (int page = 0; page < ceil_div(end, page_tokens); ++page) {
    const uint64_t keys = tiles.await(2 * page);
    float scores[page_tokens / 8][4];
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < size / 16; ++step) {
      const int offset = step / 4 * slice_bytes / 16 + 2 * (step % 4);
      wgmma(flat(scores), queries + offset, keys + offset, step > 0);
    }
    wgmma_commit();
    wgmma_wait_for(flat(scores));
    tiles.release(2 * page);

    softmax.update(scores, scale, first_masked - page * page_tokens, 1);
    Half2 weights[page_tokens / 16][4];
#pragma unroll
    for (int step = 0; step < page_tokens / 16; ++step) to_a_fragment(weights[step], scores, 16 * step);

    const uint64_t values = tiles.await(2 * page + 1);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < page_tokens / 16; ++step) {
#pragma unroll
      for (int slice = 0; slice < size / slice_columns; ++slice)
        wgmma<true>(slices[slice], weights[step], values + (slice * slice_bytes + 16 * 128 * step) / 16, true);
    }
    wgmma_commit();
    wgmma_wait_for(flat(softmax.accumulator));
    tiles.release(2 * page + 1);
  }
#pragma unroll
  for (float& total : softmax.row_sums) total = warp_sum<4>(total);
}

#endif

// The last rows go first, since they have the most keys to read.
template <int size>
__global__ void __launch_bounds__(threads, 1) attend(AttentionParams op, BatchView batch, const uint16_t* prepared) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  __shared__ uint64_t full[stages + block_heads];
  __shared__ uint64_t empty[stages];
  if (threadIdx.x < stages + block_heads) {
    mbarrier_init(full + threadIdx.x, warpgroup_threads);
    if (threadIdx.x < stages) mbarrier_init(empty + threadIdx.x, block_heads * warpgroup_threads / 32);
  }
  __syncthreads();
  const RowTile tile = batch.row_tiles[batch.row_tile_count - 1 - blockIdx.x * block_heads / op.heads];
  const int first_head = blockIdx.x * block_heads % op.heads;
  const RowData first = batch.rows[tile.first_row];
  const int end = first.position + tile.rows;
  const Tiles<size> tiles{round_up(shared_address(dynamic_shared<std::byte>()), uint32_t{alignment}), full, empty};
  const int warp = uniform_warp_index();
  begin_kernel();
  if (warp / 4 == block_heads) {
    shrink_registers<40>();
    for (int head = 0; head < block_heads; ++head)
      tiles.start_load(stages + head, prepared + op.out_at(tile.first_row, first_head + head), op.heads * size,
                       tile.rows);
    produce(op, tiles, first.pages, first_head / op.group(), end);
  } else {
    grow_registers<232>();
    const int first_query = warp % 4 * 16;
    OnlineSoftmax<size> softmax;
    consume(tiles, tiles.await(stages + warp / 4, 0), op.score_scale() * std::numbers::log2e_v<float>,
            first.position + first_query + 1, end, softmax);
    store_gated(op, softmax, tile.first_row + first_query, tile.rows - first_query, first_head + warp / 4);
  }
#endif
}

// `prepared` is from prepare_heads(). The choice does not depend on the batch.
template <int size>
bool try_enqueue(const AttentionParams& op, const uint16_t* prepared, Run& run) {
  if constexpr (size >= 128) {
    if (!run.device.has_wgmma() || op.quantized || op.size != size || op.group() % block_heads != 0) return false;
    const size_t bytes = (stages + block_heads) * tile_bytes(size) + alignment;
    run.launch(attend<size>, {dim3(run.batch.row_tile_count * op.heads / block_heads), threads, bytes}, op, run.batch,
               prepared);
  }
  return size >= 128;
}

}  // namespace silt::cuda::warpgroup_prefill
