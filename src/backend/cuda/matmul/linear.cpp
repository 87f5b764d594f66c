// Dispatches the kernels of Linear where no chain takes them.
#include <limits>

#include "backend/cuda/matmul/matmul.h"
#include "backend/cuda/matmul/warpgroup_plan.h"

namespace silt::cuda {
namespace {

constexpr int split_blocks_per_sm = 3;
constexpr int max_group_rows = 128;

Input input_of(const Linear& op, const Run& run) {
  const Norm norm = op.norm.value_or(Norm{});
  return {run.at(op.x), floats_of(norm.scale), norm.epsilon, run.rows(op.x), run.width(op.x)};
}

// Chooses the split-K factor with the lowest estimated time, counting one chunk as each block's overhead. For batch
// invariance, the row count plays no part.
void choose_splits(Matmul& matmul, const Device& device) {
  const int chunks = matmul.input.chunks();
  const int sm_count = device.sm_count();
  int blocks = 0;
  for (const MatmulSegment& segment : matmul.segments) blocks += ceil_div(segment.matrix.rows, split_block_rows);
  int best = std::numeric_limits<int>::max();
  for (int splits = 1; splits <= std::min(chunks, max_splits); ++splits) {
    const int each = ceil_div(chunks, splits);
    const int waves = ceil_div(blocks * splits, sm_count);
    const int time = device.has_wgmma() ? std::max(each, ceil_div(blocks * splits * each, sm_count)) + waves
                                        : std::max(waves, split_blocks_per_sm) * (each + 1);
    if (time >= best) continue;
    best = time;
    matmul.split_chunks = each;
    matmul.splits = ceil_div(chunks, each);
  }
}

Matmul describe(const Linear& op, int first, const Run& run) {
  // NOLINTBEGIN(bugprone-invalid-enum-default-initialization): Matrix::codes has a default
  Matmul matmul{.input = input_of(op, run),
                .count = std::min(static_cast<int>(op.segments.size()) - first, Matmul::max_segments),
                .glu = static_cast<bool>(op.glu),
                .residual = run.at(op.residual)};
  // NOLINTEND(bugprone-invalid-enum-default-initialization)
  for (int index = 0; index < matmul.count; ++index) {
    const Linear::Segment& segment = op.segments[first + index];
    matmul.segments[index] = {.matrix = matrix_of(segment.weight),
                              .bias = floats_of(segment.bias),
                              .out = run.at(op.glu ? op.glu : segment.out),
                              .first_sum = matmul.sum_columns};
    matmul.sum_columns += round_up(segment.weight->rows, chunk_columns);
  }
  return matmul;
}

// Small matmuls, such as a router's, would gain nothing, and the LM head would lose most.
bool suits_fp8(const Linear& op, const Run& run) {
  return run.graph.shape(op.x).rows == Rows::tokens && op.segments[0].weight->rows > Experts::max_experts / 2;
}

// The next op, if it is a matmul of this one's only output.
const Linear* next_consumer(const Linear& op, const Run& run) {
  const auto* next = run.later.empty() ? nullptr : std::get_if<Linear>(&run.later.front());
  if (next == nullptr || (!op.glu && op.segments.size() > 1)) return nullptr;
  return next->x == (op.glu ? op.glu : op.segments[0].out) ? next : nullptr;
}

GroupedOperand take_operand(const Linear& op, Scratch& memory, const Run& run) {
  const Input input = input_of(op, run);
  const bool is_swizzled = run.device.has_wgmma();
  const int group_rows = is_swizzled        ? choose_group_rows(describe_matmul(op, 0, run), run.device.sm_count())
                         : input.rows <= 8  ? 8
                         : input.rows <= 16 ? 16
                                            : 32;
  const int row_chunks = round_up(input.rows, max_group_rows) * input.chunks();
  return {{memory.take<uint4>(int64_t{row_chunks} * chunk_columns / 8), memory.take<float>(row_chunks),
           memory.take<float>(row_chunks), group_rows},
          is_swizzled};
}

// Double-buffered, since a kernel may read one operand's squares while it writes the next operand.
Scratch& handoff_buffer(Run& run) {
  Scratch& memory = run.operands[run.handoffs % 2];
  memory.reset();
  return memory;
}

// Whether a GLU's output is read as the next op's staged input alone. A chain would stage it anew.
bool is_only_staged(const Linear& op, const Linear& next, const Run& run) {
  return op.glu && run.last_uses[op.glu.id] == run.next_index() && next.residual != op.glu &&
         run.rows(op.glu) > max_chained_rows;
}

void enqueue_fused_dequant(const Linear& op, int first, Run& run) {
  Matmul matmul = describe_matmul(op, first, run);
  const bool staged = run.staged == &op;
  const GroupedOperand operand = take_operand(op, staged ? handoff_buffer(run) : run.scratch, run);
  if (!staged) stage_operand(matmul.input, operand, run);
  const Linear* next = run.fp8_prefill && run.batch.is_long_prompt ? nullptr : next_consumer(op, run);
  const bool has_splits = matmul.splits > 1 && matmul.split_rows > 0;
  if (operand.is_swizzled && !has_splits && !op.glu && !op.residual && next == nullptr)
    return enqueue_warpgroup_gemm(matmul, operand, run);
  matmul.sums = run.scratch.take<float>(int64_t{matmul.first_sum_row(matmul.splits)} * matmul.sum_columns);
  (operand.is_swizzled ? enqueue_warpgroup_gemm : enqueue_split_k)(matmul, operand, run);
  Epilogue epilogue{.squares = operand.squares};
  if (next != nullptr) {
    ++run.handoffs;
    epilogue.next = take_operand(*next, handoff_buffer(run), run);
    epilogue.next_norm_scale = input_of(*next, run).norm_scale;
    run.staged = next;
    if (is_only_staged(op, *next, run)) matmul.segments[0].out = nullptr;
  }
  enqueue_epilogue(matmul, epilogue, run);
}

}  // namespace

Matmul describe_matmul(const Linear& op, int first, const Run& run) {
  Matmul matmul = describe(op, first, run);
  choose_splits(matmul, run.device);
  matmul.split_rows = run.split_rows(op.x);
  return matmul;
}

void enqueue(const Linear& op, Run& run) {
  if (run.rows(op.x) == 0) return;
  if (run.batch.role == Role::prefill && run.rows(op.x) > max_fused_dequant_rows) {
    const bool is_fp8 = run.fp8_prefill && run.batch.is_long_prompt && suits_fp8(op, run);
    if (is_fp8 || !run.device.has_wgmma()) return enqueue_cublas(op, is_fp8, run);
  }
  for (int first = 0; first < std::ssize(op.segments); first += Matmul::max_segments)
    enqueue_fused_dequant(op, first, run);
}

}  // namespace silt::cuda
