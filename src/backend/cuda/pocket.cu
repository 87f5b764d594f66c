// Taught neurons, in F32. A tile of rows shares each read of a neuron, and a row's sums have one order in any tile.
// The kernels take `most`, the rows that a tile can have. Of a neuron that is shut for them all, only the gate is read.
#include "backend/cuda/math.cuh"
#include "backend/cuda/run.h"

namespace silt::cuda {
namespace {

constexpr int threads = 256;
constexpr int warps = threads / 32;
constexpr int block_columns = 16;
constexpr int column_lanes = block_columns / 4;

// For what a step reads only once, and which should be the first to leave the L2 cache.
__device__ float4 passing_vector(const float* memory) { return __ldcs(reinterpret_cast<const float4*>(memory)); }

// The warp's products of one vector with each of the rows of `u`.
template <int most>
__device__ void multiply_rows(const float* vector, const float* u, int rows, int width, float (&sums)[most]) {
#pragma unroll(most == 1 ? 10 : 4)
  for (int column = 4 * lane_index(); column < width; column += 4 * 32) {
    const float4 weights = passing_vector(vector + column);
#pragma unroll
    for (int row = 0; row < most; ++row) {
      sums[row] = dot(weights, row < rows ? vector_at(u + row * width + column) : float4{}, sums[row]);
    }
  }
#pragma unroll
  for (int row = 0; row < most; ++row) {
    if (row < rows) sums[row] = warp_sum(sums[row]);
  }
}

// Blocks are [tile, neurons]; a warp takes one at a time. A neuron that is shut for a row gives it exactly 0.
template <int most>
__global__ void __launch_bounds__(threads)
    fire_neurons(const PocketTile* tiles, const float* normed, int width, int capacity, float* activations) {
  release_next_kernel();
  const PocketTile tile = tiles[blockIdx.x];
  const int first = blockIdx.y * warps + warp_index();
  if (first < tile.neurons) warp_prefetch(tile.gate + int64_t{first} * width, width * sizeof(float));
  await_inputs();
  const float* u = normed + int64_t{tile.first_row} * width;
  for (int64_t neuron = first; neuron < tile.neurons; neuron += gridDim.y * warps) {
    float openings[most] = {};
    float ups[most] = {};
    multiply_rows(tile.gate + neuron * width, u, tile.rows, width, openings);
    bool open = false;
#pragma unroll
    for (float& opening : openings) {
      opening = silu(opening);
      if (fabsf(opening) < Pocket::least_opening) opening = 0;
      open |= opening != 0;
    }
    if (open) {
      warp_prefetch(tile.up + neuron * width, width * sizeof(float));
      warp_prefetch(tile.down + neuron * width, width * sizeof(float));
      multiply_rows(tile.up + neuron * width, u, tile.rows, width, ups);
    }
#pragma unroll
    for (int row = 0; row < most; ++row) {
      if (row >= tile.rows || lane_index() != 0) break;
      activations[int64_t{tile.first_row + row} * capacity + neuron] =
          openings[row] == 0 ? 0 : openings[row] * ups[row];
    }
  }
}

// Blocks are [tile, 16 columns]; the neurons are dealt to groups of four lanes.
template <int most>
__global__ void __launch_bounds__(threads) add_neurons(const PocketTile* tiles, const float* activations, int width,
                                                       int capacity, const float* residual, float* out) {
  __shared__ float sums[warps][most][block_columns];
  const PocketTile tile = tiles[blockIdx.x];
  begin_kernel();
  const int first_column = blockIdx.y * block_columns;
  const int own_column = 4 * (threadIdx.x % column_lanes);
  float4 parts[most] = {};
  const float* fired = activations + int64_t{tile.first_row} * capacity;
  constexpr int groups = threads / column_lanes;
  constexpr int together = most == 1 ? 16 : 4;  // neurons whose loads are in flight
  for (int first = threadIdx.x / column_lanes; first < tile.neurons; first += together * groups) {
    float scales[together][most];
    float4 downs[together];
#pragma unroll
    for (int i = 0; i < together; ++i) {
      const int neuron = first + i * groups;
#pragma unroll
      for (int row = 0; row < most; ++row) {
        scales[i][row] = row < tile.rows && neuron < tile.neurons ? fired[row * capacity + neuron] : 0;
      }
    }
#pragma unroll
    for (int i = 0; i < together; ++i) {
      bool open = false;
#pragma unroll
      for (const float scale : scales[i]) open |= scale != 0;
      const int64_t neuron = first + i * groups;
      downs[i] = open ? passing_vector(tile.down + neuron * width + first_column + own_column) : float4{};
    }
#pragma unroll
    for (int i = 0; i < together; ++i) {
#pragma unroll
      for (int row = 0; row < most; ++row) parts[row] = add_scaled(parts[row], downs[i], scales[i][row]);
    }
  }
#pragma unroll
  for (int row = 0; row < most; ++row) {
    if (row >= tile.rows || tile.neurons == 0) break;
    const float part[4] = {parts[row].x, parts[row].y, parts[row].z, parts[row].w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float sum = part[i];
      for (int distance = column_lanes; distance < 32; distance *= 2) sum += __shfl_xor_sync(all_lanes, sum, distance);
      if (lane_index() < column_lanes) sums[warp_index()][row][own_column + i] = sum;
    }
  }
  __syncthreads();
  const int row = threadIdx.x / block_columns;
  if (row >= tile.rows) return;
  const int64_t at = int64_t{tile.first_row + row} * width + first_column + threadIdx.x % block_columns;
  float total = residual[at];
  for (int warp = 0; warp < warps && tile.neurons > 0; ++warp) total += sums[warp][row][threadIdx.x % block_columns];
  out[at] = total;
}

}  // namespace

void enqueue(const Pocket& op, Run& run) {
  const BatchView& batch = run.batch;
  const int width = run.width(op.x);
  const int neurons = std::min(op.capacity, batch.most_neurons);
  auto* normed = op.norm ? run.scratch.take<float>(int64_t{batch.row_count} * width) : run.at(op.x);
  auto* activations = run.scratch.take<float>(int64_t{batch.row_count} * neurons);
  if (neurons > 0 && op.norm) enqueue_norm(op.x, *op.norm, normed, run);
  const int side_by_side = std::min(ceil_div(neurons, warps), 2 * run.device.processors());
  const bool alone = batch.row_count == 1;
  run.launch(alone ? fire_neurons<1> : fire_neurons<PocketTile::most_rows>,
             {dim3(batch.pocket_tile_count, side_by_side), threads}, batch.pocket_tiles, normed, width, neurons,
             activations);
  run.launch(alone ? add_neurons<1> : add_neurons<PocketTile::most_rows>,
             {dim3(batch.pocket_tile_count, width / block_columns), threads}, batch.pocket_tiles, activations, width,
             neurons, run.at(op.residual), run.at(op.out));
}

}  // namespace silt::cuda
