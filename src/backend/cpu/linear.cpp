// The Linear op. The input is normalised and quantised once; then each task computes a tile of rows by features.
#include "backend/cpu/run.h"

namespace silt::cpu {
namespace {

constexpr int feature_multiple = 32;  // whole panels on every target

// The forms of the input that the segments' types need.
struct Inputs {
  const float* floats;
  int tile;
  InputBlock* blocks = nullptr;
  WideInputBlock* wide_blocks = nullptr;
};

Inputs prepare_inputs(const Run& run, const Linear& op) {
  const int rows = run.rows(op.x);
  const int64_t columns = run.width(op.x);
  const int64_t blocks = columns / 32;
  const int tile = run.kernels.tile_for(rows);
  Inputs inputs{run.row(op.x, 0), tile};
  for (const Linear::Segment& segment : op.segments) {
    if (!is_packed(segment.weight->type)) continue;
    const int64_t count = round_up(rows, tile) * blocks;
    if (run.kernels.packed.format(segment.weight->type).wide) {
      inputs.wide_blocks = run.workspace.wide_blocks.get<WideInputBlock>(count);
    } else {
      inputs.blocks = run.workspace.blocks.get<InputBlock>(count);
    }
  }
  const bool quantizes = inputs.blocks != nullptr || inputs.wide_blocks != nullptr;
  if (!quantizes && !op.norm) return inputs;

  float* normed = op.norm ? run.workspace.rows.get(rows * columns) : nullptr;
  if (op.norm) inputs.floats = normed;
  const auto place = [&]<class Block>(Block* start, int row) {
    return start == nullptr ? nullptr : start + row / tile * tile * blocks + row % tile;
  };
  run.each_row(op.x, [&](int row, int /*thread*/) {
    if (op.norm) run.normalize(run.row(op.x, row), *op.norm, normed + row * columns, columns);
    if (!quantizes) return;
    // The last row also fills its tile: stale bits there could be subnormal, and slow.
    const int end = row == rows - 1 && rows > max_gemv_rows ? round_up(rows, tile) : row + 1;
    for (int slot = row; slot < end; ++slot) {
      run.kernels.packed.quantize(inputs.floats + row * columns, columns, tile, place(inputs.blocks, slot),
                                  place(inputs.wide_blocks, slot));
    }
  });
  return inputs;
}

struct Tile {
  int row;
  int rows;
  int feature;
  int features;
};

// `panels` start at the tile's first feature.
void multiply_panels(const Kernels& kernels, const Matrix& matrix, const std::byte* panels, const Inputs& inputs,
                     Tile tile, float* out, int stride) {
  const int64_t columns = matrix.columns;
  const int width = kernels.panel_width();
  const int features = round_up(tile.features, width);
  if (!is_packed(matrix.type)) {
    return kernels.floats.multiply({.rows = tile.rows,
                                    .depth = matrix.columns,
                                    .width = features,
                                    .a = inputs.floats + tile.row * columns,
                                    .a_stride = columns,
                                    .type = matrix.type,
                                    .b = panels,
                                    .b_stride = width,
                                    .panel_stride = width * columns,
                                    .c = out,
                                    .c_stride = stride,
                                    .prefetch_next = true});
  }
  const PackedFormat format = kernels.packed.format(matrix.type);
  const int64_t first = tile.row * columns / 32;
  const void* quantized = format.wide ? static_cast<void*>(inputs.wide_blocks + first) : inputs.blocks + first;
  format.multiply({tile.rows, inputs.tile, matrix.columns, features, panels, quantized, out, stride});
}

// A matrix that stays in its file is repacked into `scratch`, a panel at a time.
void multiply(const Kernels& kernels, const Matrix& matrix, const Inputs& inputs, Tile tile, float* out, int stride,
              std::byte* scratch) {
  if (matrix.panels) return multiply_panels(kernels, matrix, matrix.panel(tile.feature), inputs, tile, out, stride);
  const int width = kernels.panel_width();
  for (int done = 0; done < tile.features; done += width) {
    repack_panel(matrix.table, tile.feature + done, kernels, scratch);
    multiply_panels(kernels, matrix, scratch, inputs, {tile.row, tile.rows, tile.feature + done, width}, out + done,
                    stride);
  }
}

// The size of that scratch memory, in floats.
int64_t panel_scratch_size(const Kernels& kernels, const Linear& op) {
  size_t row_bytes = 0;
  for (const Linear::Segment& segment : op.segments) {
    const Matrix& matrix = matrix_of(segment.weight);
    if (!matrix.panels) row_bytes = std::max(row_bytes, matrix.table.row_bytes());
  }
  return static_cast<int64_t>(kernels.panel_width() * row_bytes / sizeof(float));
}

// Each thread has to fetch its tasks' inputs from the others' caches, so with many threads a task takes fewer.
int max_task_rows(const Run& run) { return run.pool.size() < many_threads ? 256 : 128; }

// With few rows a task is memory-bound, and long runs stream best. With many, its sums must fit the cache.
int features_in_task(const Run& run, const Linear& op, int rows) {
  int total = 0;
  for (const Linear::Segment& segment : op.segments) total += segment.weight->rows;
  const int share = (op.glu ? total / 2 : total) * divide_up(rows, max_task_rows(run)) / (8 * run.pool.size());
  return std::clamp(share / feature_multiple * feature_multiple, feature_multiple, rows <= 8 ? 1024 : 64);
}

}  // namespace

void run(const Run& run, const Linear& op) {
  const int rows = run.rows(op.x);
  if (rows == 0) return;
  const Kernels& kernels = run.kernels;
  const Inputs inputs = prepare_inputs(run, op);
  const int row_tasks = divide_up(rows, max_task_rows(run));
  const int task_rows = round_up(divide_up(rows, row_tasks), inputs.tile);
  const int step = features_in_task(run, op, rows);
  const auto tasks_of = [&](const Linear::Segment& segment) { return divide_up(segment.weight->rows, step); };
  int feature_tasks = 0;
  for (const Linear::Segment& segment : std::span(op.segments).first(op.glu ? 1 : op.segments.size())) {
    feature_tasks += tasks_of(segment);
  }

  const ThreadScratch scratch = run.thread_scratch(2 * task_rows * step + panel_scratch_size(kernels, op));
  run.pool.run(divide_up(rows, task_rows) * feature_tasks, [&](int task, int thread) {
    const Linear::Segment* segment = op.segments.data();
    int part = task % feature_tasks;
    for (; part >= tasks_of(*segment); ++segment) part -= tasks_of(*segment);
    const int row = task / feature_tasks * task_rows;
    const Tile tile{row, std::min(task_rows, rows - row), part * step,
                    std::min(step, segment->weight->rows - part * step)};
    float* sums = scratch[thread];
    float* ups = sums + task_rows * step;
    auto* panel = reinterpret_cast<std::byte*>(ups + task_rows * step);
    multiply(kernels, matrix_of(segment->weight), inputs, tile, sums, step, panel);
    if (op.glu) multiply(kernels, matrix_of(op.segments[1].weight), inputs, tile, ups, step, panel);
    for (int r = row; r < row + tile.rows; ++r, sums += step, ups += step) {
      float* out = run.row(op.glu ? op.glu : segment->out, r) + tile.feature;
      if (segment->bias != nullptr) kernels.add(sums, values_of(segment->bias) + tile.feature, sums, tile.features);
      if (op.glu) {
        kernels.glu(sums, ups, out, tile.features);
      } else if (op.residual) {
        kernels.add(sums, run.row(op.residual, r) + tile.feature, out, tile.features);
      } else {
        std::copy_n(sums, tile.features, out);
      }
    }
  });
}

}  // namespace silt::cpu
