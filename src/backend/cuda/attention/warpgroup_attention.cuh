// Bidirectional FlashAttention over one span on Hopper, with TMA and WGMMA. A block takes one head and 192 queries. Its
// three warpgroups drift apart, so that one's softmax overlaps the others' products.
#pragma once

#include <numbers>

#include "backend/cuda/attention/online_softmax.cuh"
#include "backend/cuda/runtime/run.h"
#include "backend/cuda/runtime/wgmma.cuh"

namespace silt::cuda::warpgroup_attention {

inline constexpr int tile_rows = 128;
inline constexpr int warpgroups = 3;
inline constexpr int threads = warpgroups * warpgroup_threads;
inline constexpr int block_queries = 64 * warpgroups;
inline constexpr int stages = 5;
inline constexpr int lookahead = 3;  // tiles; the other stages are slack for the slowest warpgroup

// One head of 128 rows in F16, padded with zeros, as WGMMA reads it. An element is eight numbers.
template <int padded>
struct HeadTile {
  uint4 keys[padded / 8][tile_rows];
  uint4 values[tile_rows / 8][padded];  // transposed
  uint4 queries[padded / 8][tile_rows];

  static constexpr int stage_bytes = sizeof(keys) + sizeof(values);
};

struct Problem {
  const float* q;
  const float* k;
  const float* v;
  const float* rotations;
  float* out;
  int rows;
  int heads;
  int size;

  __host__ __device__ int tiles() const { return ceil_div(rows, tile_rows); }
  __device__ int64_t offset(int row) const { return (int64_t{row} * heads + blockIdx.y) * size; }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

__device__ __forceinline__ float rotated(const Problem& problem, const float* x, int row, int column) {
  if (row >= problem.rows || column >= problem.size) return 0;
  x += problem.offset(row);
  if (problem.rotations == nullptr) return __ldg(x + column);
  const int pairs = problem.size / 2;
  const bool is_first = column < pairs;
  const float* turn = problem.rotations + int64_t{row} * problem.size + (is_first ? column : column - pairs);
  const float partner = is_first ? -__ldg(x + column + pairs) : __ldg(x + column - pairs);
  return __ldg(x + column) * __ldg(turn) + partner * __ldg(turn + pairs);
}

#endif

// Applies RoPE. The grid is [tile, head].
template <int padded>
__global__ void __launch_bounds__(256) prepare(Problem problem, HeadTile<padded>* tiles) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  begin_kernel();
  HeadTile<padded>& tile = tiles[blockIdx.y * gridDim.x + blockIdx.x];
  const int first = blockIdx.x * tile_rows;
  for (int index = threadIdx.x; index < tile_rows * padded / 2; index += blockDim.x) {
    const int row = index / (padded / 2);
    const int column = index % (padded / 2) * 2;
    const auto convert = [&](const float* x, uint4& eight) {
      reinterpret_cast<Half2*>(&eight)[column % 8 / 2] =
          pack_half2(rotated(problem, x, first + row, column), rotated(problem, x, first + row, column + 1));
    };
    convert(problem.q, tile.queries[column / 8][row]);
    convert(problem.k, tile.keys[column / 8][row]);
  }
  for (int index = threadIdx.x; index < tile_rows * padded / 8; index += blockDim.x) {
    const int column = index % padded;
    const auto value = [&](int step) {
      const int row = first + index / padded * 8 + step;
      return row < problem.rows && column < problem.size ? __ldg(problem.v + problem.offset(row) + column) : 0;
    };
    tile.values[index / padded][column] =
        to_half8({{value(0), value(1), value(2), value(3)}, {value(4), value(5), value(6), value(7)}});
  }
#endif
}

// The grid is [queries, head].
template <int padded>
__global__ void __launch_bounds__(threads, 1) attend(Problem problem, const HeadTile<padded>* tiles) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  constexpr int stage_bytes = HeadTile<padded>::stage_bytes;
  __shared__ uint64_t full[stages];
  __shared__ uint64_t empty[stages];
  if (threadIdx.x < stages) {
    mbarrier_init(full + threadIdx.x, 1);
    mbarrier_init(empty + threadIdx.x, threads / 32);
    fence_async_proxy();
  }
  __syncthreads();
  begin_kernel();
  const int count = problem.tiles();
  tiles += blockIdx.y * count;
  const uint32_t memory = (shared_address(dynamic_shared<std::byte>()) + 127) / 128 * 128;
  const auto fetch = [&](int tile) {
    if (threadIdx.x > 0 || tile >= count) return;
    if (tile >= stages) mbarrier_wait(empty + tile % stages, (tile / stages - 1) % 2);
    mbarrier_expect(full + tile % stages, stage_bytes);
    tma_copy(memory + tile % stages * stage_bytes, tiles + tile, stage_bytes, full + tile % stages,
             eviction_policy(false));
  };
  for (int tile = 0; tile < lookahead; ++tile) fetch(tile);

  const int first_query = blockIdx.x * block_queries + 16 * warp_index();
  Half2 queries[padded / 16][4];
#pragma unroll
  for (int i = 0; i < padded / 4; ++i) {
    const int row = min(first_query + result_row(2 * (i % 2)), problem.rows - 1);
    const uint4& eight = tiles[row / tile_rows].queries[i / 2][row % tile_rows];
    queries[i / 4][i % 4] = reinterpret_cast<const Half2*>(&eight)[lane_index() % 4];
  }

  const float scale = rsqrtf(static_cast<float>(problem.size)) * std::numbers::log2e_v<float>;
  OnlineSoftmax<padded> softmax;
  for (int tile = 0; tile < count; ++tile) {
    fetch(tile + lookahead);
    __syncwarp();
    mbarrier_wait(full + tile % stages, tile / stages % 2);
    const uint32_t stage = memory + tile % stages * stage_bytes;
    const uint64_t keys = wgmma_columns_descriptor(stage, tile_rows);
    const uint64_t values = wgmma_columns_descriptor(stage + stage_bytes / 2, padded);
    float scores[tile_rows / 8][4];
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < padded / 16; ++step)
      wgmma(flat(scores), queries[step], keys + 2 * tile_rows * step, step > 0);
    wgmma_commit();
    wgmma_wait_for(flat(scores));
    softmax.update(scores, scale, problem.rows - tile * tile_rows, 0);
    Half2 weights[tile_rows / 16][4];
#pragma unroll
    for (int step = 0; step < tile_rows / 16; ++step) to_a_fragment(weights[step], scores, 16 * step);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < tile_rows / 16; ++step)
      wgmma(flat(softmax.accumulator), weights[step], values + 2 * padded * step, true);
    wgmma_commit();
    wgmma_wait_for(flat(softmax.accumulator));
    if (lane_index() == 0) mbarrier_arrive(empty + tile % stages);
  }
  softmax.store(problem.out + problem.offset(first_query), problem.heads * problem.size, problem.rows - first_query,
                problem.size);
#endif
}

template <int padded>
void enqueue_padded(const Problem& problem, Run& run) {
  auto* tiles = run.scratch.take<HeadTile<padded>>(int64_t{problem.tiles()} * problem.heads);
  run.launch(prepare<padded>, {dim3(problem.tiles(), problem.heads), 256}, problem, tiles);
  const dim3 blocks(ceil_div(problem.rows, block_queries), problem.heads);
  run.launch(attend<padded>, {blocks, threads, stages * HeadTile<padded>::stage_bytes + 128}, problem, tiles);
}

}  // namespace silt::cuda::warpgroup_attention
