// Matmuls that dequantise the weights to memory for cuBLAS: the backward pass, FP8 products, and large batches on GPUs
// without WGMMA.
#include <cmath>

#include "backend/cuda/matmul/unpack.h"
#include "backend/cuda/runtime/blas.h"

namespace silt::cuda {
namespace {

constexpr int64_t max_unpacked_elements = int64_t{96} << 20U;
constexpr int aligned_elements = 8;
constexpr float fp8_input_gain = 0x1p-7F;  // from below 2^15 to below 256, where E4M3 ends at 448

// Brings the largest weight that these codes can give to at most 448. A scale is below 2^-8, and F16 below 2^16.
float fp8_weight_gain(Codes codes) {
  if (codes == Codes::halves) return 0x1p-8F;
  const bool has_table = codes == Codes::levels4 || codes == Codes::quads || codes == Codes::octets;
  return std::ldexp(1.0F, 16 - (has_table ? 8 : code_bits(codes)));
}

// Calls multiply(first row, rows) for each part of a matrix, after dequantising that part into `numbers`.
template <class Multiply>
void for_unpacked_parts(const Matrix& matrix, uint16_t* numbers, float fp8_gain, Run& run, Multiply multiply) {
  const int max_tiles = static_cast<int>(max_unpacked_elements / (tile_rows * chunk_columns)) / matrix.chunks;
  for (int tile = 0; tile < matrix.tiles() && !run.dry_run; tile += max_tiles) {
    const int tiles = std::min(max_tiles, matrix.tiles() - tile);
    unpack_tiles(matrix, tile, tiles, numbers, fp8_gain, run);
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

}  // namespace

void enqueue_cublas(const Linear& op, bool is_fp8, Run& run) {
  const Input input = describe_matmul(op, 0, run).input;
  const int depth = input.chunks() * chunk_columns;
  const bool direct = needs_no_epilogue(op);
  const Conversion conversion{.numbers = run.scratch.take<uint16_t>(int64_t{input.rows} * depth),
                              .row_factors = direct ? nullptr : run.scratch.take<float>(input.rows),
                              .gain = (direct ? norm_gain(*op.norm, input.columns) : 1) * (is_fp8 ? fp8_input_gain : 1),
                              .is_fp8 = is_fp8};
  convert_rows(input, conversion, run);
  uint16_t* unpacked = take_unpacked(op.segments, run);
  for (int first = 0; first < std::ssize(op.segments); first += Matmul::max_segments) {
    Matmul matmul = describe_matmul(op, first, run);
    matmul.splits = 1;
    if (!direct) matmul.sums = run.scratch.take<float>(int64_t{input.rows} * matmul.sum_columns);
    for (const MatmulSegment& segment : std::span(matmul.segments, matmul.count)) {
      const Matrix& matrix = segment.matrix;
      const float gain = is_fp8 ? fp8_weight_gain(matrix.codes) : 1;
      for_unpacked_parts(matrix, unpacked, is_fp8 ? gain : 0, run, [&](int first_row, int rows) {
        run.blas.multiply({.x = conversion.numbers,
                           .w = unpacked,
                           .out = (direct ? segment.out : matmul.sums + segment.first_sum) + first_row,
                           .rows = input.rows,
                           .columns = direct ? std::min(rows, matrix.rows - first_row) : rows,
                           .depth = depth,
                           .x_stride = depth,
                           .out_stride = direct ? matrix.rows : matmul.sum_columns,
                           .w_by_columns = true,
                           .factor = (direct ? matrix.scale : 1) / (conversion.gain * gain),
                           .is_fp8 = is_fp8});
      });
    }
    if (!direct) enqueue_epilogue(matmul, {.row_factors = conversion.row_factors}, run);
  }
}

void enqueue(const LinearBackward& op, Run& run) {
  const int rows = run.rows(op.d_x);
  if (rows == 0) return;
  const int columns = round_up(run.width(op.d_x), chunk_columns);
  int widest = 0;
  for (const LinearBackward::Segment& segment : op.segments) widest = std::max(widest, segment.weight->rows);
  auto* halves = run.scratch.take<uint16_t>(int64_t{rows} * round_up(widest, chunk_columns));
  const Conversion conversion{.numbers = halves, .row_factors = run.scratch.take<float>(rows), .decoded_order = false};
  uint16_t* unpacked = take_unpacked(op.segments, run);
  auto* sums = run.scratch.take<float>(int64_t{rows} * columns);
  for (const LinearBackward::Segment& segment : op.segments) {
    const Matrix& matrix = matrix_of(segment.weight);
    convert_rows({.x = run.at(segment.d_out), .rows = rows, .columns = matrix.rows}, conversion, run);
    for_unpacked_parts(matrix, unpacked, 0, run, [&](int first_row, int depth) {
      run.blas.multiply({.x = halves + first_row,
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
