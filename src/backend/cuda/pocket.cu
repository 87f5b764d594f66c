// Taught neurons, in F32. A tile of rows shares each read of a neuron, and a row's sums have one order in any tile.
#include "backend/cuda/math.cuh"
#include "backend/cuda/run.h"

namespace silt::cuda {
namespace {

constexpr int threads = 256;
constexpr int warps = threads / 32;
constexpr int block_columns = 16;
constexpr int column_lanes = block_columns / 4;

// Blocks are [tile, neurons]; a warp takes one at a time.
__global__ void __launch_bounds__(threads)
    fire_neurons(const PocketTile* tiles, const float* normed, int width, int capacity, float* activations) {
  release_next_kernel();
  const PocketTile tile = tiles[blockIdx.x];
  const int first = blockIdx.y * warps + warp_index();
  if (first < tile.neurons) {
    warp_prefetch(tile.gate + int64_t{first} * width, width * sizeof(float));
    warp_prefetch(tile.up + int64_t{first} * width, width * sizeof(float));
  }
  await_inputs();
  const float* u = normed + int64_t{tile.first_row} * width;
  for (int64_t neuron = first; neuron < tile.neurons; neuron += gridDim.y * warps) {
    float gates[PocketTile::most_rows] = {};
    float ups[PocketTile::most_rows] = {};
#pragma unroll 4
    for (int column = 4 * lane_index(); column < width; column += 4 * 32) {
      const float4 gate = vector_at(tile.gate + neuron * width + column);
      const float4 up = vector_at(tile.up + neuron * width + column);
#pragma unroll
      for (int row = 0; row < PocketTile::most_rows; ++row) {
        const float4 x = row < tile.rows ? vector_at(u + row * width + column) : float4{};
        gates[row] = dot(gate, x, gates[row]);
        ups[row] = dot(up, x, ups[row]);
      }
    }
#pragma unroll
    for (int row = 0; row < PocketTile::most_rows; ++row) {
      if (row >= tile.rows) break;
      const float activation = silu(warp_sum(gates[row])) * warp_sum(ups[row]);
      if (lane_index() == 0) activations[int64_t{tile.first_row + row} * capacity + neuron] = activation;
    }
  }
}

// Blocks are [tile, 16 columns]; the neurons are dealt to groups of four lanes.
__global__ void __launch_bounds__(threads) add_neurons(const PocketTile* tiles, const float* activations, int width,
                                                       int capacity, const float* residual, float* out) {
  __shared__ float sums[warps][PocketTile::most_rows][block_columns];
  const PocketTile tile = tiles[blockIdx.x];
  begin_kernel();
  const int first_column = blockIdx.y * block_columns;
  const int own_column = 4 * (threadIdx.x % column_lanes);
  float4 parts[PocketTile::most_rows] = {};
  const float* fired = activations + int64_t{tile.first_row} * capacity;
#pragma unroll 8
  for (int64_t neuron = threadIdx.x / column_lanes; neuron < tile.neurons; neuron += threads / column_lanes) {
    const float4 down = vector_at(tile.down + neuron * width + first_column + own_column);
#pragma unroll
    for (int row = 0; row < PocketTile::most_rows; ++row) {
      parts[row] = add_scaled(parts[row], down, row < tile.rows ? fired[row * capacity + neuron] : 0);
    }
  }
#pragma unroll
  for (int row = 0; row < PocketTile::most_rows; ++row) {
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
  run.launch(fire_neurons, {dim3(batch.pocket_tile_count, side_by_side), threads}, batch.pocket_tiles, normed, width,
             neurons, activations);
  run.launch(add_neurons, {dim3(batch.pocket_tile_count, width / block_columns), threads}, batch.pocket_tiles,
             activations, width, neurons, run.at(op.residual), run.at(op.out));
}

}  // namespace silt::cuda
