// Matmuls with transposed weights, in F32. A task owns a strip of columns, and dequantises that strip into panels of
// the transpose a few rows at a time.
#include "backend/cpu/run.h"
#include "base/error.h"

namespace silt::cpu {
namespace {

constexpr int depth = 128;  // rows of weights in one GEMM
constexpr int min_strip = 64;

struct Strip {
  int column;
  int columns;
};

// `expanded` is scratch memory for one panel of the strip.
void transpose_rows(const Kernels& kernels, const Matrix& matrix, Strip strip, int first, int count, float* expanded,
                    float* panels) {
  const int lanes = kernels.floats.lanes;
  const int width = kernels.panel_width();
  for (int row = 0; row < count; row += width) {
    if (is_packed(matrix.type)) {
      kernels.packed.format(matrix.type)
          .expand(matrix.panel(first + row, strip.column, lanes), lanes * byte_count(matrix.type, matrix.columns),
                  strip.columns, expanded);
    } else {
      const std::byte* panel = matrix.panel(first + row, strip.column, width);
      const std::byte* next = panel + width * byte_count(matrix.type, matrix.columns);
      for (size_t at = 0, end = width * byte_count(matrix.type, strip.columns); at < end; at += 64) {
        __builtin_prefetch(next + at);
      }
      kernels.floats.expand(matrix.type, panel, strip.columns, expanded);
    }
    for (int column = 0; column < strip.columns; column += lanes) {
      float* to = panels + (column / width * depth + row) * width + column % width;
      kernels.floats.transpose(expanded + column * width, 4 * width, width, to, 4 * width);
    }
  }
}

}  // namespace

void run(const Run& run, const LinearBackward& op) {
  const int rows = run.rows(op.d_x);
  if (rows == 0) return;
  if (!matrix_of(op.segments.front().weight).panels) fail("weights that are left in their file give no gradients");
  const int columns = run.width(op.d_x);
  const int width = run.kernels.panel_width();
  int step = min_strip;
  for (const auto& segment : op.segments) step = std::max(step, info(segment.weight->type).block_elements);
  const int strips = divide_up(columns, step);
  const int row_parts = std::min(divide_up(run.pool.size(), strips), divide_up(rows, 16));

  const ThreadScratch scratch = run.thread_scratch((depth + width) * step);
  run.pool.run(strips * row_parts, [&](int task, int thread) {
    const int column = task % strips * step;
    const Strip strip{column, std::min(step, columns - column)};
    const int row = rows * (task / strips) / row_parts;
    const int end = rows * (task / strips + 1) / row_parts;
    float* panels = scratch[thread];
    bool add = false;
    for (const auto& [weight, d_out] : op.segments) {
      for (int first = 0; first < weight->rows; first += depth, add = true) {
        const int count = std::min(depth, weight->rows - first);
        transpose_rows(run.kernels, matrix_of(weight), strip, first, count, panels + depth * step, panels);
        run.kernels.floats.multiply({.rows = end - row,
                                     .depth = count,
                                     .width = strip.columns,
                                     .a = run.row(d_out, row) + first,
                                     .a_stride = weight->rows,
                                     .type = Type::f32,
                                     .b = panels,
                                     .b_stride = width,
                                     .panel_stride = depth * width,
                                     .c = run.row(op.d_x, row) + column,
                                     .c_stride = columns,
                                     .add = add});
      }
    }
  });
}

}  // namespace silt::cpu
