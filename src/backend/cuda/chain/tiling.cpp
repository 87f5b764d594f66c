#include "backend/cuda/chain/tiling.h"

#include <tuple>

#include "backend/cuda/chain/shared_memory.h"

namespace silt::cuda {
namespace {

constexpr int max_split_k_rows = 4;  // for more, a GEMM is faster

// In multiplications of one packed block.
int estimated_cost(const ChainedMatmul& matmul) {
  constexpr int exchange_cost = 24;
  const int tiles = std::ranges::max(assignments_of(matmul), {}, &TileAssignment::block_tiles).block_tiles;
  return tiles * matmul.chunks.value + matmul.rows.value * matmul.chunks.value / 4 +
         (matmul.split_groups > 1 ? exchange_cost : 0);
}

TileAssignment make_assignment(const MatmulSegment& segment) {
  return {segment, nullptr, 0, FastDivisor(blocks_per_load(segment.matrix.codes))};
}

}  // namespace

// Greedy load balancing: each further block of a split-K group goes to the segment with the most bytes per block.
ChainedMatmul assign_tiles(ChainedMatmul matmul, int split_groups, int blocks) {
  const int chunks = split_groups > 1 ? matmul.split_chunks : matmul.input.chunks();
  const Matrix& first_matrix = matmul.segments[0].matrix;
  const Matrix& second = matmul.streams != nullptr ? first_matrix : matmul.segments[1].matrix;
  const bool alike = std::tie(first_matrix.codes, first_matrix.scales, first_matrix.zero) ==
                     std::tie(second.codes, second.scales, second.zero);
  matmul.interleave = FastDivisor(alike ? matmul.matrices : 1);
  matmul.split_groups = split_groups;
  matmul.rows = FastDivisor(matmul.input.rows);
  matmul.chunks = FastDivisor(chunks);
  matmul.last_chunks = FastDivisor(matmul.input.chunks() - (split_groups - 1) * chunks);
  matmul.group_blocks = FastDivisor(blocks / split_groups);
  const std::span<TileAssignment> assignments = assignments_of(matmul);
  const auto tiles = [](const TileAssignment& assignment) {
    return ceil_div(assignment.matrix.tiles(), assignment.blocks);
  };
  const auto bytes_per_block = [&](const TileAssignment& assignment) {
    return tiles(assignment) == 1 ? 0 : tiles(assignment) * assignment.matrix.packed_block_bytes;
  };
  for (TileAssignment& assignment : assignments) assignment.blocks = 1;
  for (auto given = std::ssize(assignments); given < matmul.group_blocks.value; ++given)
    ++std::ranges::max_element(assignments, {}, bytes_per_block)->blocks;
  int first = 0;
  for (TileAssignment& assignment : assignments) {
    assignment.block_tiles = tiles(assignment);
    matmul.writing_block = assignment.first_block = first;
    first += assignment.blocks;
  }
  return matmul;
}

// Uses split-K if that is faster; the result is bit-identical. A fused norm or GLU needs complete sums.
ChainedMatmul plan_matmul(const Matmul& source, const Device& device) {
  ChainedMatmul matmul{{.input = source.input,
                        .sum_columns = source.sum_columns,
                        .residual = source.residual,
                        .matrices = source.glu ? 2 : 1,
                        .split_chunks = source.split_chunks}};
  std::ranges::transform(std::span(source.segments, source.count), matmul.segments, make_assignment);
  const ChainedMatmul unsplit = assign_tiles(matmul, 1, device.sm_count());
  if (source.glu || source.input.norm_scale != nullptr || source.input.rows > max_split_k_rows ||
      source.splits * source.count > device.sm_count())
    return unsplit;
  const ChainedMatmul split = assign_tiles(matmul, source.splits, device.sm_count());
  return estimated_cost(split) < estimated_cost(unsplit) || !fits(unsplit, device) ? split : unsplit;
}

ChainedMatmul plan_matmul(const StreamRead& read, const Device& device) {
  ChainedMatmul matmul{
      {.input = read.low, .streams = read.x, .matrices = read.streams, .split_chunks = read.low.chunks()}};
  matmul.segments[0] = make_assignment({.matrix = read.matrix, .out = read.out});
  matmul.segments[0].matrix.rows = read.width;
  return assign_tiles(matmul, 1, device.sm_count());
}

// A block's tiles of the GLU must all be one expert's.
std::vector<ChainedMatmul> plan_matmuls(const Experts& op, Run& run) {
  if (run.rows(op.x) != 1 || op.used > max_splits || op.hidden() % chunk_columns != 0 ||
      run.width(op.logits) > ChainedExperts::max_count || run.width(op.logits) % 8 != 0 ||
      run.last_uses[op.choices.id] > run.next_index() || as_offloaded(op.down) != nullptr)
    return {};
  const auto first_rows = [](const Weight* weight, int first, int rows) {
    Matrix matrix = matrix_of(weight);
    matrix.packed_blocks = matrix.packed_block(first / tile_rows, 0);
    matrix.rows = rows;
    return matrix;
  };
  const Norm norm = op.norm.value_or(Norm{});
  const int width = run.width(op.x);
  const int features = op.used * op.hidden();
  auto* hidden = run.scratch.take<float>(features);  // only its address is used, as a name
  ChainedMatmul gate_up{{.input = {run.at(op.x), floats_of(norm.scale), norm.epsilon, 1, width},
                         .matrices = 2,
                         .split_chunks = ceil_div(width, chunk_columns)}};
  gate_up.segments[0] = make_assignment({.matrix = first_rows(op.gate, 0, features), .out = hidden});
  gate_up.segments[1] = make_assignment({.matrix = first_rows(op.up, op.up_row(0), features)});
  gate_up = assign_tiles(gate_up, 1, run.device.sm_count());
  int& block_tiles = gate_up.segments[0].block_tiles;
  while (op.hidden() / tile_rows % block_tiles != 0) ++block_tiles;
  ChainedMatmul down{{.input = {.x = hidden, .rows = 1, .columns = features},
                      .residual = run.at(op.residual),
                      .matrices = 1,
                      .split_chunks = op.hidden() / chunk_columns,
                      .sums_experts = true}};
  down.segments[0] = make_assignment({.matrix = first_rows(op.down, 0, width), .out = run.at(op.out)});
  return {gate_up, assign_tiles(down, 1, run.device.sm_count())};
}

// A chain's last blocks start only when the kernel before has left their SMs, and then need 3 microseconds to get
// going. So a small first matmul does without them.
void spare_late_blocks(ChainedMatmul& matmul, const Device& device) {
  const int blocks = device.sm_count() * 3 / 4;
  if (matmul.write.y != nullptr || matmul.split_groups * std::ssize(assignments_of(matmul)) > blocks) return;
  const ChainedMatmul fewer = assign_tiles(matmul, matmul.split_groups, blocks);
  if (estimated_cost(fewer) * fewer.matrices <= 4 * consumer_warps) matmul = fewer;
}

// A small matmul that has the same input as the one before it moves to other blocks, and so runs beside it.
void move_aside(ChainedMatmul& matmul, const ChainedMatmul& before) {
  TileAssignment& assignment = matmul.segments[0];
  if (matmul.input.x != before.input.x || assignments_of(matmul).size() > 1 || matmul.split_groups > 1 ||
      matmul.write.y != nullptr)
    return;
  assignment.first_block = (assignment.blocks - ceil_div(assignment.matrix.tiles(), assignment.block_tiles)) / 2;
}

}  // namespace silt::cuda
