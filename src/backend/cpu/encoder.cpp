// The ops of an encoder: LayerNorm, GELU and bidirectional attention.
#include "backend/cpu/run.h"

namespace silt::cpu {
namespace {

// Two GEMMs around a softmax, in F32. A first pass packs each head's keys and values into panels; then each task takes
// one head of a block of queries.
class SpanAttention {
 public:
  SpanAttention(const Run& run, const BidirectionalAttention& op)
      : run_(run),
        op_(op),
        size_(op.head_size),
        width_(run.kernels.panel_width()),
        padded_size_(round_up(size_, width_)),
        score_stride_(round_up(run.longest_span(), 32) + 16) {}  // never a power of two, which would share cache sets

  void operator()() {
    int count = 0;
    for (const Span& span : run_.batch.spans) count += divide_up(span.rows, block_rows);
    auto* blocks = run_.workspace.tasks.get<QueryBlock>(count);
    QueryBlock* next = blocks;
    for (int span = 0; span < run_.spans(); ++span) {
      const int length = run_.batch.spans[span].rows;
      for (int row = 0; row < length; row += block_rows) *next++ = {run_.first_rows[span], length, padded_rows_, row};
      padded_rows_ += round_up(length, width_);
    }
    packed_ = run_.workspace.rows.get(int64_t{op_.heads} * padded_rows_ * (size_ + padded_size_));
    const ThreadScratch scratch = run_.thread_scratch(block_rows * int64_t{size_ + padded_size_ + score_stride_});
    run_.pool.run(op_.heads * count,
                  [&](int task, int thread) { pack(blocks[task % count], task / count, scratch[thread]); });
    run_.pool.run(op_.heads * count,
                  [&](int task, int thread) { attend(blocks[task % count], task / count, scratch[thread]); });
  }

 private:
  static constexpr int block_rows = 64;  // whole panels on every target
  static constexpr int key_chunk = 128;  // keys or values that stay in the L1 cache while the queries pass

  struct QueryBlock {
    int span_row;  // the span's first row in the batch
    int span_rows;
    int padded_row;  // its first row in the packed keys and values, where each span takes whole panels
    int row;         // the block's first, within the span

    int rows() const { return std::min(block_rows, span_rows - row); }
  };

  // Keys are [rows / width][head_size][width], and values [rows][padded head_size]. `row` is within the span.
  float* keys(QueryBlock block, int head, int row) const {
    return packed_ + (int64_t{head} * padded_rows_ + block.padded_row + row) * size_;
  }
  float* values(QueryBlock block, int head, int row) const {
    return packed_ + int64_t{op_.heads} * padded_rows_ * size_ +
           (int64_t{head} * padded_rows_ + block.padded_row + row) * padded_size_;
  }

  // Copies one head of the block's rows, with RoPE.
  void gather(Value value, QueryBlock block, int head, float* __restrict out) const {
    const int pairs = size_ / 2;
    for (int row = block.span_row + block.row, end = row + block.rows(); row < end; ++row, out += size_) {
      const float* x = run_.row(value, row) + head * size_;
      if (!op_.rotations) {
        std::copy_n(x, size_, out);
        continue;
      }
      const float* cosines = run_.row(op_.rotations, row);
      const float* sines = cosines + pairs;
      for (int i = 0; i < pairs; ++i) {
        out[i] = x[i] * cosines[i] - x[pairs + i] * sines[i];
        out[pairs + i] = x[pairs + i] * cosines[i] + x[i] * sines[i];
      }
    }
  }

  void pack(QueryBlock block, int head, float* scratch) const {
    gather(op_.k, block, head, scratch);
    std::fill(scratch + block.rows() * size_, scratch + round_up(block.rows(), width_) * size_, 0.0F);
    for (int row = 0; row < block.rows(); row += width_) {
      run_.kernels.floats.make_panel(Type::f32, reinterpret_cast<const std::byte*>(scratch + row * size_), size_,
                                     reinterpret_cast<std::byte*>(keys(block, head, block.row + row)));
    }
    for (int row = block.row; row < block.row + block.rows(); ++row) {
      float* to = values(block, head, row);
      std::fill(std::copy_n(run_.row(op_.v, block.span_row + row) + head * size_, size_, to), to + padded_size_, 0.0F);
    }
  }

  void attend(QueryBlock block, int head, float* queries) const {
    const Kernels& kernels = run_.kernels;
    const int rows = block.rows();
    float* sums = queries + block_rows * size_;
    float* scores = sums + block_rows * padded_size_;
    gather(op_.q, block, head, queries);
    kernels.scale(queries, 1 / std::sqrt(static_cast<float>(size_)), queries, rows * size_);
    for (int at = 0; at < block.span_rows; at += key_chunk) {
      kernels.floats.multiply({.rows = rows,
                               .depth = size_,
                               .width = round_up(std::min(key_chunk, block.span_rows - at), width_),
                               .a = queries,
                               .a_stride = size_,
                               .type = Type::f32,
                               .b = keys(block, head, at),
                               .b_stride = width_,
                               .panel_stride = width_ * size_,
                               .c = scores + at,
                               .c_stride = score_stride_});
    }
    std::array<float, block_rows> totals;
    for (int i = 0; i < rows; ++i) {
      float* row = scores + i * score_stride_;
      totals[i] = kernels.exponentiate(row, kernels.largest(row, block.span_rows), block.span_rows);
    }
    for (int at = 0; at < block.span_rows; at += key_chunk) {
      kernels.floats.multiply({.rows = rows,
                               .depth = std::min(key_chunk, block.span_rows - at),
                               .width = padded_size_,
                               .a = scores + at,
                               .a_stride = score_stride_,
                               .type = Type::f32,
                               .b = values(block, head, at),
                               .b_stride = padded_size_,
                               .panel_stride = width_,
                               .c = sums,
                               .c_stride = padded_size_,
                               .add = at > 0});
    }
    for (int i = 0; i < rows; ++i) {
      float* out = run_.row(op_.out, block.span_row + block.row + i) + head * size_;
      kernels.scale(sums + i * padded_size_, 1 / totals[i], out, size_);
    }
  }

  const Run& run_;
  const BidirectionalAttention& op_;
  int size_;
  int width_;  // of a panel
  int padded_size_;
  int score_stride_;
  int padded_rows_ = 0;
  float* packed_ = nullptr;
};

}  // namespace

void run(const Run& run, const LayerNorm& op) {
  const int width = run.width(op.x);
  run.each_row(op.x, [&](int row, int /*thread*/) {
    float* out = run.row(op.out, row);
    run.kernels.center(run.row(op.x, row), out, width);
    run.normalize(out, op.norm, out, width);
    run.kernels.add(out, values_of(op.bias), out, width);
  });
}

void run(const Run& run, const Gelu& op) {
  const auto gelu = op.form == Gelu::Form::erf ? run.kernels.gelu_erf : run.kernels.gelu_tanh;
  run.each_row(op.x, [&](int row, int /*thread*/) { gelu(run.row(op.x, row), run.row(op.out, row), run.width(op.x)); });
}

void run(const Run& run, const BidirectionalAttention& op) { SpanAttention(run, op)(); }

}  // namespace silt::cpu
