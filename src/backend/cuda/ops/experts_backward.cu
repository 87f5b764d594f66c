// The backward pass of Experts, with the routing that the forward pass recorded.
#include "backend/cuda/ops/experts.cuh"

namespace silt::cuda {
namespace {

constexpr int threads = 128;
constexpr int warps = threads / 32;
constexpr int warp_assignments = 16;

// An 8 x 8 matrix of F16, of which lane l holds row l / 4 from column 2 * (l % 4).
__device__ __forceinline__ Half2 transposed(Half2 part) {
  Half2 result;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(part));
  return result;
}

// out (+)= gradients * matrix, by assignment
struct TransposedGemm {
  ExpertMatrix matrix;
  Grouping grouping;
  const float* gradients;
  int gradient_stride;
  int assignments_per_row;  // that share a row of the gradients
  float* out;
  int columns;
  bool accumulate;
};

// A warp takes 16 assignments and a chunk of the columns, and a lane ends with 64 columns of two assignments.
template <Codes codes>
__device__ __forceinline__ void multiply_transposed(const TransposedGemm& gemm, AssignmentTile tile) {
  const ExpertMatrix& matrix = gemm.matrix;
  const int quarter = lane_index() % 4;
  const auto place = [](int side) { return warp_index() * warp_assignments + lane_index() / 4 + 8 * side; };
  int assignments[2];
  const float* rows[2];
  uint32_t largest[2] = {};
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    assignments[side] = gemm.grouping.assignments[tile.first + min(place(side), tile.assignments - 1)];
    rows[side] = gemm.gradients + int64_t{assignments[side] / gemm.assignments_per_row} * gemm.gradient_stride;
#pragma unroll 4
    for (int feature = 8 * quarter; feature < matrix.rows; feature += 32) {
      largest[side] = max(largest[side], abs_max_bits(load_aligned_float8(rows[side], feature, matrix.rows)));
    }
    largest[side] = warp_reduce<4>(largest[side], Max{});
  }
  const Prescale gains[2] = {Prescale(largest[0]), Prescale(largest[1])};

  float sums[packed_block_groups * group_pairs / 2][4] = {};
  for (int index = 0; index < matrix.rows / tile_rows; ++index) {
    DirectDequantizer<codes> packed_block;
    packed_block.open(matrix.all, matrix.all.packed_block(matrix.tile(tile.expert, index), blockIdx.y));
    Half2 left[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float2 two = *reinterpret_cast<const float2*>(rows[i % 2] + index * tile_rows + i / 2 * 8 + 2 * quarter);
      left[i] = pack_half2(two.x * gains[i % 2].up, two.y * gains[i % 2].up);
    }
#pragma unroll
    for (int group = 0; group < packed_block_groups; ++group) {
      Half2 weights[group_pairs];
      packed_block.decode(matrix.all, group, weights);
#pragma unroll
      for (int p = 0; p < group_pairs; p += 2) {
        mma(sums[(group * group_pairs + p) / 2], left, transposed(weights[p]), transposed(weights[p + 1]));
      }
    }
  }

  const int first_column = blockIdx.y * chunk_columns + 64 * quarter;
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    if (place(side) >= tile.assignments) continue;
    float* out = gemm.out + int64_t{assignments[side]} * gemm.columns + first_column;
#pragma unroll
    for (int piece = 0; piece < 32; piece += 2) {
      if (first_column + 2 * piece >= gemm.columns) break;
      const float4 sum{sums[piece][2 * side], sums[piece][2 * side + 1], sums[piece + 1][2 * side],
                       sums[piece + 1][2 * side + 1]};
      float4& to = vector_at(out + 2 * piece);
      to = add_scaled(gemm.accumulate ? to : float4{}, sum * gains[side].down, matrix.all.scale);
    }
  }
}

// The grid is [tile of assignments, chunk].
__global__ void __launch_bounds__(2 * AssignmentTile::max_assignments)
    grouped_gemm_transposed(const __grid_constant__ TransposedGemm gemm) {
  begin_kernel();
  const AssignmentTile tile = gemm.grouping.tiles[blockIdx.x];
  if (warp_index() * warp_assignments >= tile.assignments) return;
  with_codes(gemm.matrix.all.codes, [&](auto codes) { multiply_transposed<codes.value>(gemm, tile); });
}

// One warp per assignment. Replaces its gate and up values with their gradients, for a routing weight of 1.
__global__ void __launch_bounds__(threads)
    swiglu_backward(int assignments, int hidden, const float* d_hidden, float* gate_up, float* d_weights) {
  begin_kernel();
  const int64_t assignment = blockIdx.x * warps + warp_index();
  if (assignment >= assignments) return;
  float d_weight = 0;
  for (int feature = lane_index(); feature < hidden; feature += 32) {
    float& gate = gate_up[2 * assignment * hidden + feature];
    float& up = gate_up[(2 * assignment + 1) * hidden + feature];
    const float d_activation = d_hidden[assignment * hidden + feature];
    const float d_up = d_activation * silu(gate);
    d_weight += d_up * up;
    gate = d_activation * up * silu_derivative(gate);
    up = d_up;
  }
  d_weight = warp_sum(d_weight);
  if (lane_index() == 0) d_weights[assignment] = d_weight;
}

// A warp takes a row.
__global__ void __launch_bounds__(32)
    router_backward(const __grid_constant__ MoeParams op, const float* d_weights, float* d_logits) {
  begin_kernel();
  const int row = blockIdx.x;
  const bool taken = lane_index() < op.used;
  const int assignment = row * op.used + (taken ? lane_index() : 0);
  const auto choice = static_cast<int>(op.choices[assignment]);
  const RoutingSoftmax softmax = op.softmax(row, choice);
  const float mean = warp_sum(taken ? op.weights[assignment] * d_weights[assignment] : 0);
  d_logits += int64_t{row} * op.count;
  for (int expert = lane_index(); expert < op.count; expert += 32) {
    d_logits[expert] = op.normalized ? 0 : -mean * softmax.probability(expert);
  }
  __syncwarp();
  if (taken) d_logits[choice] = op.weights[assignment] * (d_weights[assignment] - mean);
}

void enqueue_transposed(const TransposedGemm& gemm, Run& run) {
  run.launch(grouped_gemm_transposed,
             {dim3(gemm.grouping.tile_count, gemm.matrix.all.chunks), 2 * AssignmentTile::max_assignments}, gemm);
}

}  // namespace

void enqueue(const ExpertsBackward& backward, Run& run) {
  const MoeParams op = describe_moe(backward.forward, run);
  const int width = op.input.columns;
  const int hidden = op.hidden();
  const GateUp gate_up = grouped_gate_up(op, false, run);
  auto* d_hidden = run.scratch.take<float>(int64_t{op.assignments()} * hidden);
  auto* d_weights = run.scratch.take<float>(op.assignments());
  auto* d_inputs = run.scratch.take<float>(int64_t{op.assignments()} * width);
  enqueue_transposed({op.down, gate_up.grouping, run.at(backward.d_out), width, op.used, d_hidden, hidden, false}, run);
  run.launch(swiglu_backward, {dim3(ceil_div(op.assignments(), warps)), threads}, op.assignments(), hidden, d_hidden,
             gate_up.sums, d_weights);
  for (const int part : {0, 1}) {
    enqueue_transposed({op.gate_and_up[part], gate_up.grouping, gate_up.sums + part * hidden, 2 * hidden, 1, d_inputs,
                        width, part == 1},
                       run);
  }
  combine_assignments(op, d_inputs, nullptr, run.at(backward.d_x), run);
  run.launch(router_backward, {dim3(op.input.rows), 32}, op, d_weights, run.at(backward.d_logits));
}

}  // namespace silt::cuda
