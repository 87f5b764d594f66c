// Dispatches the kernels of Linear and LinearBackward where no chain takes them.
#include <cmath>
#include <limits>

#include "backend/cuda/matmul/matmul.h"
#include "backend/cuda/runtime/blas.h"

namespace silt::cuda {
namespace {

constexpr int64_t max_unpacked_elements = int64_t{96} << 20U;
constexpr int split_blocks_per_sm = 3;
constexpr int max_group_rows = 32;
constexpr int aligned_elements = 8;

Input input_of(const Linear& op, const Run& run) {
  const Norm norm = op.norm.value_or(Norm{});
  return {run.at(op.x), floats_of(norm.scale), norm.epsilon, run.rows(op.x), run.width(op.x)};
}

// Chooses the split-K factor with the lowest estimated time, counting one chunk as each block's overhead. For batch
// invariance, the row count plays no part.
void choose_splits(Matmul& matmul, int sm_count) {
  const int chunks = matmul.input.chunks();
  int blocks = 0;
  for (const MatmulSegment& segment : matmul.segments) blocks += ceil_div(segment.matrix.rows, split_block_rows);
  int best = std::numeric_limits<int>::max();
  for (int splits = 1; splits <= std::min(chunks, max_splits); ++splits) {
    const int each = ceil_div(chunks, splits);
    const int time = std::max(ceil_div(blocks * splits, sm_count), split_blocks_per_sm) * (each + 1);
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

// The next op, if it is a matmul of this one's only output.
const Linear* next_consumer(const Linear& op, const Run& run) {
  const auto* next = run.later.empty() ? nullptr : std::get_if<Linear>(&run.later.front());
  if (next == nullptr || (!op.glu && op.segments.size() > 1)) return nullptr;
  return next->x == (op.glu ? op.glu : op.segments[0].out) ? next : nullptr;
}

Operand take_operand(const Input& input, Scratch& memory) {
  const int group_rows = input.rows <= 8 ? 8 : input.rows <= 16 ? 16 : max_group_rows;
  const int row_chunks = round_up(input.rows, group_rows) * input.chunks();
  return {memory.take<uint4>(row_chunks * chunk_columns / 8), memory.take<float>(row_chunks),
          memory.take<float>(row_chunks), group_rows};
}

// Double-buffered, since a kernel may read one operand's squares while it writes the next operand.
Scratch& handoff_buffer(Run& run) {
  Scratch& memory = run.operands[run.handoffs % 2];
  memory.reset();
  return memory;
}

void enqueue_fused_dequant(const Linear& op, int first, Run& run) {
  Matmul matmul = describe_matmul(op, first, run);
  const bool staged = run.staged == &op;
  const Operand operand = take_operand(matmul.input, staged ? handoff_buffer(run) : run.scratch);
  if (!staged) stage_operand(matmul.input, operand, run);
  matmul.sums = run.scratch.take<float>(int64_t{matmul.splits} * matmul.input.rows * matmul.sum_columns);
  enqueue_split_k(matmul, operand, run);
  Epilogue epilogue{.squares = operand.squares};
  if (const Linear* next = next_consumer(op, run)) {
    const Input input = input_of(*next, run);
    ++run.handoffs;
    epilogue.next = take_operand(input, handoff_buffer(run));
    epilogue.next_norm_scale = input.norm_scale;
    run.staged = next;
  }
  enqueue_epilogue(matmul, epilogue, run);
}

// Calls multiply(first row, rows) for each part of a matrix, after dequantising that part into `halves`.
template <class Multiply>
void for_unpacked_parts(const Matrix& matrix, uint16_t* halves, Run& run, Multiply multiply) {
  const int max_tiles = static_cast<int>(max_unpacked_elements / (tile_rows * chunk_columns)) / matrix.chunks;
  for (int tile = 0; tile < matrix.tiles() && !run.dry_run; tile += max_tiles) {
    const int tiles = std::min(max_tiles, matrix.tiles() - tile);
    unpack_tiles(matrix, tile, tiles, halves, run);
    multiply(tile * tile_rows, tiles * tile_rows);
  }
}

template <class Segments>
uint16_t* take_unpacked(const Segments& segments, Run& run) {
  int64_t elements = 0;
  for (const auto& segment : segments) {
    const Matrix& matrix = matrix_of(segment.weight);
    elements = std::max(elements, int64_t{matrix.tiles()} * matrix.chunks * tile_rows * chunk_columns);
  }
  return run.scratch.take<uint16_t>(std::min(elements, max_unpacked_elements));
}

// A normalised row is bounded, so one power-of-two scale fits all rows into F16, and cuBLAS can write the outputs
// itself.
bool needs_no_epilogue(const Linear& op) {
  return op.norm && !op.glu && !op.residual && std::ranges::all_of(op.segments, [](const Linear::Segment& segment) {
           return segment.bias == nullptr && segment.weight->rows % aligned_elements == 0;
         });
}

float norm_gain(const Norm& norm, int columns) {
  int exponent = 0;
  std::frexp(parameters_of(norm.scale).largest * std::sqrt(static_cast<float>(columns)), &exponent);
  return std::ldexp(1.0F, 15 - exponent);
}

void enqueue_cublas(const Linear& op, Run& run) {
  const Input input = input_of(op, run);
  const int depth = input.chunks() * chunk_columns;
  const bool direct = needs_no_epilogue(op);
  const Conversion conversion{.halves = run.scratch.take<uint16_t>(int64_t{input.rows} * depth),
                              .row_factors = direct ? nullptr : run.scratch.take<float>(input.rows),
                              .gain = direct ? norm_gain(*op.norm, input.columns) : 1};
  convert_rows(input, conversion, run);
  uint16_t* unpacked = take_unpacked(op.segments, run);
  for (int first = 0; first < std::ssize(op.segments); first += Matmul::max_segments) {
    Matmul matmul = describe(op, first, run);
    matmul.splits = 1;
    if (!direct) matmul.sums = run.scratch.take<float>(int64_t{input.rows} * matmul.sum_columns);
    for (const MatmulSegment& segment : std::span(matmul.segments, matmul.count)) {
      const Matrix& matrix = segment.matrix;
      for_unpacked_parts(matrix, unpacked, run, [&](int first_row, int rows) {
        run.blas.multiply({.x = conversion.halves,
                           .w = unpacked,
                           .out = (direct ? segment.out : matmul.sums + segment.first_sum) + first_row,
                           .rows = input.rows,
                           .columns = direct ? std::min(rows, matrix.rows - first_row) : rows,
                           .depth = depth,
                           .x_stride = depth,
                           .out_stride = direct ? matrix.rows : matmul.sum_columns,
                           .w_by_columns = true,
                           .factor = direct ? matrix.scale / conversion.gain : 1});
      });
    }
    if (!direct) enqueue_epilogue(matmul, {.row_factors = conversion.row_factors}, run);
  }
}

}  // namespace

Matmul describe_matmul(const Linear& op, int first, const Run& run) {
  Matmul matmul = describe(op, first, run);
  choose_splits(matmul, run.device.sm_count());
  return matmul;
}

void enqueue(const Linear& op, Run& run) {
  if (run.rows(op.x) == 0) return;
  if (run.batch.role == Role::prefill && run.rows(op.x) > max_fused_dequant_rows) return enqueue_cublas(op, run);
  for (int first = 0; first < std::ssize(op.segments); first += Matmul::max_segments)
    enqueue_fused_dequant(op, first, run);
}

void enqueue(const LinearBackward& op, Run& run) {
  const int rows = run.rows(op.d_x);
  if (rows == 0) return;
  const int columns = round_up(run.width(op.d_x), chunk_columns);
  int widest = 0;
  for (const LinearBackward::Segment& segment : op.segments) widest = std::max(widest, segment.weight->rows);
  const Conversion conversion{.halves = run.scratch.take<uint16_t>(int64_t{rows} * round_up(widest, chunk_columns)),
                              .row_factors = run.scratch.take<float>(rows),
                              .decoded_order = false};
  uint16_t* unpacked = take_unpacked(op.segments, run);
  auto* sums = run.scratch.take<float>(int64_t{rows} * columns);
  for (const LinearBackward::Segment& segment : op.segments) {
    const Matrix& matrix = matrix_of(segment.weight);
    convert_rows({.x = run.at(segment.d_out), .rows = rows, .columns = matrix.rows}, conversion, run);
    for_unpacked_parts(matrix, unpacked, run, [&](int first_row, int depth) {
      run.blas.multiply({.x = conversion.halves + first_row,
                         .w = unpacked,
                         .out = sums,
                         .rows = rows,
                         .columns = columns,
                         .depth = depth,
                         .x_stride = round_up(matrix.rows, chunk_columns),
                         .out_stride = columns,
                         .accumulate = first_row > 0,
                         .factor = matrix.scale});
    });
    collect_gradient(sums, conversion.row_factors, &segment != &op.segments.front(), op.d_x, run);
  }
}

}  // namespace silt::cuda
