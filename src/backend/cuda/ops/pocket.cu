// Taught neurons, in F32. A tile of rows shares each read of a neuron, and a row's sums have one order in any tile.
// The kernels take `most`, the rows that a tile can have. Of a neuron that is shut for them all, only the gate is read.
#include "backend/cuda/runtime/math.cuh"
#include "backend/cuda/runtime/run.h"

namespace silt::cuda {
namespace {

constexpr int threads = 256;
constexpr int warps = threads / 32;
constexpr int block_columns = 16;
constexpr int column_lanes = block_columns / 4;

// For what a step reads only once, and which should be the first to leave the L2 cache.
__device__ float4 passing_vector(const float* memory) { return __ldcs(reinterpret_cast<const float4*>(memory)); }

// The warp's products of some vectors with each of the rows of `u`. Past `count`, the last vector is repeated.
template <int together, int most>
__device__ void multiply_rows(const float* vectors, int count, const float* u, int rows, int width,
                              float (&sums)[together][most]) {
#pragma unroll(most == 1 ? 10 : 4 / together)
  for (int column = 4 * lane_index(); column < width; column += 4 * 32) {
    float4 weights[together];
#pragma unroll
    for (int i = 0; i < together; ++i) weights[i] = passing_vector(vectors + min(i, count - 1) * width + column);
#pragma unroll
    for (int row = 0; row < most; ++row) {
      const float4 x = row < rows ? vector_at(u + row * width + column) : float4{};
#pragma unroll
      for (int i = 0; i < together; ++i) sums[i][row] = dot(weights[i], x, sums[i][row]);
    }
  }
#pragma unroll
  for (int row = 0; row < most; ++row) {
    if (row >= rows) break;
#pragma unroll
    for (int i = 0; i < together; ++i) sums[i][row] = warp_sum(sums[i][row]);
  }
}

// From a neuron's gates to its activations, which are exactly 0 where it is shut.
template <int most>
__device__ void fire(const PocketTile& tile, int64_t neuron, const float* u, int width, float (&values)[most]) {
  bool open = false;
#pragma unroll
  for (float& value : values) {
    value = silu(value);
    if (fabsf(value) < Pocket::min_opening) value = 0;
    open |= value != 0;
  }
  if (!open) return;
  warp_prefetch(tile.up + neuron * width, width * sizeof(float));
  warp_prefetch(tile.down + neuron * width, width * sizeof(float));
  float ups[1][most] = {};
  multiply_rows(tile.up + neuron * width, 1, u, tile.rows, width, ups);
#pragma unroll
  for (int row = 0; row < most; ++row) {
    if (values[row] != 0) values[row] *= ups[0][row];
  }
}

// Blocks are [tile, neurons]; a warp takes `together` at a time.
template <int most, int together>
__global__ void __launch_bounds__(threads)
    fire_neurons(const PocketTile* tiles, const float* normed, int width, int capacity, float* activations) {
  release_next_kernel();
  const PocketTile tile = tiles[blockIdx.x];
  const int start = (blockIdx.y * warps + warp_index()) * together;
  if (start < tile.neurons) warp_prefetch(tile.gate + int64_t{start} * width, width * sizeof(float));
  await_inputs();
  const float* u = normed + int64_t{tile.first_row} * width;
  for (int first = start; first < tile.neurons; first += gridDim.y * warps * together) {
    float values[together][most] = {};
    multiply_rows(tile.gate + int64_t{first} * width, tile.neurons - first, u, tile.rows, width, values);
#pragma unroll
    for (int i = 0; i < together; ++i) {
      if (first + i >= tile.neurons) break;
      fire(tile, first + i, u, width, values[i]);
#pragma unroll
      for (int row = 0; row < most; ++row) {
        if (row < tile.rows && lane_index() == 0)
          activations[int64_t{tile.first_row + row} * capacity + first + i] = values[i][row];
      }
    }
  }
}

// What every 64th neuron adds to the thread's four columns.
template <int most>
__device__ void sum_own_neurons(const PocketTile& tile, const float* fired, int width, int capacity, int column,
                                float4 (&parts)[most]) {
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
      downs[i] = open ? passing_vector(tile.down + neuron * width + column) : float4{};
    }
#pragma unroll
    for (int i = 0; i < together; ++i) {
#pragma unroll
      for (int row = 0; row < most; ++row) parts[row] = add_scaled(parts[row], downs[i], scales[i][row]);
    }
  }
}

// Adds up the parts of the lanes that have the same columns.
template <int most>
__device__ void sum_over_warp(const float4 (&parts)[most], int rows, int own_column,
                              float (&sums)[most][block_columns]) {
#pragma unroll
  for (int row = 0; row < most; ++row) {
    if (row >= rows) break;
    const float part[4] = {parts[row].x, parts[row].y, parts[row].z, parts[row].w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float sum = part[i];
      for (int distance = column_lanes; distance < 32; distance *= 2) sum += __shfl_xor_sync(all_lanes, sum, distance);
      if (lane_index() < column_lanes) sums[row][own_column + i] = sum;
    }
  }
}

// By the whole block.
__device__ bool any_fired(const PocketTile& tile, const float* fired, int capacity) {
  bool any = false;
  for (int row = 0; row < tile.rows; ++row) {
    for (int neuron = threadIdx.x; neuron < tile.neurons; neuron += threads) any |= fired[row * capacity + neuron] != 0;
  }
  return __syncthreads_or(any);
}

// Blocks are [tile, columns], and take 16 columns at a time; the neurons are dealt to groups of four lanes.
template <int most>
__global__ void __launch_bounds__(threads) add_neurons(const PocketTile* tiles, const float* activations, int width,
                                                       int capacity, const float* residual, float* out) {
  __shared__ float sums[warps][most][block_columns];
  const PocketTile tile = tiles[blockIdx.x];
  begin_kernel();
  const int own_column = 4 * (threadIdx.x % column_lanes);
  const float* fired = activations + int64_t{tile.first_row} * capacity;
  const int stride = gridDim.y * block_columns;
  // A block with only one turn would gain nothing by looking first.
  const bool adds = tile.neurons > 0 && (stride >= width || any_fired(tile, fired, capacity));
  for (int first_column = blockIdx.y * block_columns; first_column < width; first_column += stride) {
    if (adds) {
      float4 parts[most] = {};
      sum_own_neurons(tile, fired, width, capacity, first_column + own_column, parts);
      __syncthreads();
      sum_over_warp(parts, tile.rows, own_column, sums[warp_index()]);
      __syncthreads();
    }
    const int row = threadIdx.x / block_columns;
    if (row >= tile.rows) continue;
    const int64_t at = int64_t{tile.first_row + row} * width + first_column + threadIdx.x % block_columns;
    float total = residual[at];
    for (int warp = 0; warp < warps && adds; ++warp) total += sums[warp][row][threadIdx.x % block_columns];
    out[at] = total;
  }
}

}  // namespace

void enqueue(const Pocket& op, Run& run) {
  constexpr int most = PocketTile::max_rows;
  const BatchView& batch = run.batch;
  const int width = run.width(op.x);
  const int neurons = std::min(op.capacity, batch.max_neurons);
  auto* normed = op.norm ? run.scratch.take<float>(int64_t{batch.row_count} * width) : run.at(op.x);
  auto* activations = run.scratch.take<float>(int64_t{batch.row_count} * neurons);
  if (neurons > 0 && op.norm) enqueue_norm(op.x, *op.norm, normed, run);

  // A decode step spreads its few tiles over the chip. A prompt's many share loads within a block instead.
  const bool alone = batch.row_count == 1;
  const bool spread = alone || batch.role == Role::decode;
  const int tiles = batch.pocket[op.slot].count;
  const int sm_count = run.device.sm_count();
  const int crowded_per_tile = ceil_div(16 * sm_count, std::max(tiles, 1));
  const int per_tile = spread ? 2 * sm_count : crowded_per_tile;
  const auto firing = alone ? fire_neurons<1, 1> : spread ? fire_neurons<most, 1> : fire_neurons<most, 4>;
  run.launch(firing, {dim3(tiles, std::min(ceil_div(neurons, spread ? warps : 4 * warps), per_tile)), threads},
             batch.pocket[op.slot].tiles, normed, width, neurons, activations);
  const int turns = width / block_columns;
  run.launch(alone ? add_neurons<1> : add_neurons<most>, {dim3(tiles, std::min(turns, crowded_per_tile)), threads},
             batch.pocket[op.slot].tiles, activations, width, neurons, run.at(op.residual), run.at(op.out));
}

}  // namespace silt::cuda
