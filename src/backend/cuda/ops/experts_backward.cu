// The backward pass of Experts, on the visits that the forward pass recorded.
#include "backend/cuda/ops/experts.cuh"

namespace silt::cuda {
namespace {

constexpr int threads = 128;
constexpr int warps = threads / 32;
constexpr int warp_visits = 16;

// An 8 x 8 matrix of F16, of which lane l holds row l / 4 from column 2 * (l % 4).
__device__ __forceinline__ Pair transposed(Pair part) {
  Pair turned;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(turned) : "r"(part));
  return turned;
}

// out (+)= gradients * matrix, by visit
struct TransposedProduct {
  ExpertMatrix matrix;
  Grouping grouping;
  const float* gradients;
  int gradient_stride;
  int row_visits;  // how many visits share a row of them
  float* out;
  int columns;
  bool accumulate;
};

// A warp takes 16 visits and a chunk of the columns, and a lane ends with 64 columns of two visits.
template <Codes codes>
__device__ __forceinline__ void multiply_transposed(const TransposedProduct& product, VisitTile tile) {
  const ExpertMatrix& matrix = product.matrix;
  const int quarter = lane_index() % 4;
  const auto place = [](int side) { return warp_index() * warp_visits + lane_index() / 4 + 8 * side; };
  int visits[2];
  const float* rows[2];
  uint32_t largest[2] = {};
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    visits[side] = product.grouping.visits[tile.first + min(place(side), tile.visits - 1)];
    rows[side] = product.gradients + int64_t{visits[side] / product.row_visits} * product.gradient_stride;
#pragma unroll 4
    for (int feature = 8 * quarter; feature < matrix.rows; feature += 32) {
      largest[side] = max(largest[side], largest_bits(load_whole_eight(rows[side], feature, matrix.rows)));
    }
    largest[side] = warp_reduce<4>(largest[side], Largest{});
  }
  const Gain gains[2] = {Gain(largest[0]), Gain(largest[1])};

  float sums[unit_groups * group_pairs / 2][4] = {};
  for (int index = 0; index < matrix.rows / tile_rows; ++index) {
    DirectUnit<codes> unit;
    unit.open(matrix.all, matrix.all.unit(matrix.tile(tile.expert, index), blockIdx.y));
    Pair left[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float2 two = *reinterpret_cast<const float2*>(rows[i % 2] + index * tile_rows + i / 2 * 8 + 2 * quarter);
      left[i] = make_pair(two.x * gains[i % 2].up, two.y * gains[i % 2].up);
    }
#pragma unroll
    for (int group = 0; group < unit_groups; ++group) {
      Pair weights[group_pairs];
      unit.decode(matrix.all, group, weights);
#pragma unroll
      for (int p = 0; p < group_pairs; p += 2) {
        multiply_add(sums[(group * group_pairs + p) / 2], left, transposed(weights[p]), transposed(weights[p + 1]));
      }
    }
  }

  const int first_column = blockIdx.y * chunk_columns + 64 * quarter;
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    if (place(side) >= tile.visits) continue;
    float* out = product.out + int64_t{visits[side]} * product.columns + first_column;
#pragma unroll
    for (int piece = 0; piece < 32; piece += 2) {
      if (first_column + 2 * piece >= product.columns) break;
      const float4 sum{sums[piece][2 * side], sums[piece][2 * side + 1], sums[piece + 1][2 * side],
                       sums[piece + 1][2 * side + 1]};
      float4& to = vector_at(out + 2 * piece);
      to = add_scaled(product.accumulate ? to : float4{}, sum * gains[side].down, matrix.all.scale);
    }
  }
}

// Blocks are [tile of visits, chunk].
__global__ void __launch_bounds__(2 * VisitTile::max_visits)
    undo_product(const __grid_constant__ TransposedProduct product) {
  begin_kernel();
  const VisitTile tile = product.grouping.tiles[blockIdx.x];
  if (warp_index() * warp_visits >= tile.visits) return;
  with_codes(product.matrix.all.codes, [&](auto codes) { multiply_transposed<codes.value>(product, tile); });
}

// A warp takes a visit, and turns its gates and ups into their gradients, as if its weight were 1.
__global__ void __launch_bounds__(threads)
    undo_activations(int visits, int hidden, const float* d_hidden, float* fired, float* d_weights) {
  begin_kernel();
  const int64_t visit = blockIdx.x * warps + warp_index();
  if (visit >= visits) return;
  float d_weight = 0;
  for (int feature = lane_index(); feature < hidden; feature += 32) {
    float& gate = fired[2 * visit * hidden + feature];
    float& up = fired[(2 * visit + 1) * hidden + feature];
    const float slope = d_hidden[visit * hidden + feature];
    const float d_up = slope * silu(gate);
    d_weight += d_up * up;
    gate = slope * up * silu_slope(gate);
    up = d_up;
  }
  d_weight = warp_sum(d_weight);
  if (lane_index() == 0) d_weights[visit] = d_weight;
}

// A warp takes a row.
__global__ void __launch_bounds__(32)
    undo_softmax(const __grid_constant__ Mixing op, const float* d_weights, float* d_logits) {
  begin_kernel();
  const int row = blockIdx.x;
  const bool taken = lane_index() < op.used;
  const int visit = row * op.used + (taken ? lane_index() : 0);
  const auto choice = static_cast<int>(op.choices[visit]);
  const float2 softmax = op.softmax(row, choice);
  const float mean = warp_sum(taken ? op.weights[visit] * d_weights[visit] : 0);
  d_logits += int64_t{row} * op.count;
  for (int expert = lane_index(); expert < op.count; expert += 32) {
    d_logits[expert] = op.normalized ? 0 : -mean * op.probability(row, expert, softmax);
  }
  __syncwarp();
  if (taken) d_logits[choice] = op.weights[visit] * (d_weights[visit] - mean);
}

void enqueue_transposed(const TransposedProduct& product, Run& run) {
  run.launch(undo_product, {dim3(product.grouping.tile_count, product.matrix.all.chunks), 2 * VisitTile::max_visits},
             product);
}

}  // namespace

void enqueue(const ExpertsBackward& backward, Run& run) {
  const Mixing op = describe_mixing(backward.forward, run);
  const int width = op.input.columns;
  const int hidden = op.hidden();
  const Fired fired = fire_grouped(op, false, run);
  auto* d_hidden = run.scratch.take<float>(int64_t{op.visits()} * hidden);
  auto* d_weights = run.scratch.take<float>(op.visits());
  auto* d_inputs = run.scratch.take<float>(int64_t{op.visits()} * width);
  enqueue_transposed({op.down, fired.grouping, run.at(backward.d_out), width, op.used, d_hidden, hidden, false}, run);
  run.launch(undo_activations, {dim3(ceil_div(op.visits(), warps)), threads}, op.visits(), hidden, d_hidden, fired.sums,
             d_weights);
  for (const int part : {0, 1}) {
    enqueue_transposed(
        {op.gate_and_up[part], fired.grouping, fired.sums + part * hidden, 2 * hidden, 1, d_inputs, width, part == 1},
        run);
  }
  add_visits(op, d_inputs, nullptr, run.at(backward.d_x), run);
  run.launch(undo_softmax, {dim3(op.input.rows), 32}, op, d_weights, run.at(backward.d_logits));
}

}  // namespace silt::cuda
