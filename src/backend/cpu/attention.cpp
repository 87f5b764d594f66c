// Attention with an online softmax, as in FlashAttention. The KV cache is divided into chunks by absolute position.
// Each chunk has its own partial softmax, and these are merged in order, so threads can split a long context (split-KV)
// with bit-identical results. In sparse attention the chunks divide the row's selection.
#include "backend/cpu/attention.h"

namespace silt::cpu {

Rope::Rope(const Attention& op, RopePosition at)
    : pairs_(static_cast<int>(matrix_of(op.frequencies).values.size())), adjacent_(op.pairs == RopePairs::adjacent) {
  for (int i = 0; i < pairs_; ++i) {
    const float angle = static_cast<float>(op.sections.position_for(i, at)) * values_of(op.frequencies)[i];
    cosines_[i] = std::cos(angle);
    sines_[i] = std::sin(angle);
  }
}

void Rope::apply(float* head, float direction) const {
  const int step = adjacent_ ? 2 : 1;
  float* partner = head + (adjacent_ ? 1 : pairs_);
  for (int i = 0; i < pairs_; ++i) {
    const float a = head[i * step];
    const float b = partner[i * step];
    const float sine = direction * sines_[i];
    head[i * step] = a * cosines_[i] - b * sine;
    partner[i * step] = b * cosines_[i] + a * sine;
  }
}

namespace {

constexpr int chunk_tokens = 4 * page_tokens;
constexpr int score_stride = chunk_tokens + 16;  // a power-of-two stride would cause cache set conflicts
constexpr int queries_in_block = 48;

// Rows of one span, with the query heads of one KV head. Its queries are [rows][group].
struct Block {
  int span;
  int row;
  int rows;
  int kv_head;
};

// A query's partial softmax is `head_size` weighted sums of values, followed by these.
struct SoftmaxStats {
  float largest;
  float sum;
};

class Forward : Heads {
 public:
  Forward(const Run& run, const Attention& op)
      : Heads{run, op},
        size_(op.head_size),
        stride_(op.head_size + 16),
        block_rows_(op.blocks ? 1 : std::min(run.longest_span(), divide_up(queries_in_block, group()))),
        queries_(run.workspace.rows.get(int64_t{run.rows(op.q)} * op.heads * stride_)) {}

  void operator()() const {
    run.each_row(op.k, [&](int row, int /*thread*/) { prepare_row(row); });
    int count = 0;
    for (const Span& span : run.batch.spans) count += divide_up(span.rows, block_rows_) * op.kv_heads;
    auto* blocks = run.workspace.tasks.get<Block>(count);
    Block* next = blocks + count;  // the latest rows take longest, so they go first
    for (int span = 0; span < run.spans(); ++span) {
      for (int row = run.first_rows[span], end = run.first_rows[span + 1]; row < end; row += block_rows_) {
        for (int head = 0; head < op.kv_heads; ++head) *--next = {span, row, std::min(block_rows_, end - row), head};
      }
    }
    const bool split_kv = count < 4 * run.pool.size() && run.rows(op.q) <= max_split_kv_rows;
    split_kv ? by_chunks({blocks, blocks + count}) : by_blocks({blocks, blocks + count});
  }

 private:
  static constexpr int max_split_kv_rows = 4;  // bounds the memory of the partial results

  float* prepared(int row, int head) const {
    return queries_ + ((int64_t{head / group()} * run.rows(op.q) + row) * group() + head % group()) * stride_;
  }
  SoftmaxStats& stats(float* softmax) const { return *reinterpret_cast<SoftmaxStats*>(softmax + size_); }
  Selection<float> seen_by_first(Block block) const { return selection(position(block.span, block.row), block.row); }
  int chunks(Block block) const { return divide_up(seen_by_first(block).size() + block.rows - 1, chunk_tokens); }
  int64_t block_floats() const { return int64_t{block_rows_} * group() * stride_; }
  int64_t score_floats() const { return int64_t{block_rows_} * group() * score_stride; }

  void prepare_row(int row) const {
    const int index = run.span_of(row);
    const Span& span = run.batch.spans[index];
    const int at = position(index, row);
    const Rope rope(op, span.rope_at(at));
    for (int h = 0; h < op.heads; ++h) {
      prepare(query(op.q, row, h), op.q_norm, rope, prepared(row, h));
      run.kernels.scale(prepared(row, h), score_scale(), prepared(row, h), size_);
    }
    for (int h = 0; h < op.kv_heads; ++h) {
      std::array<float, max_head_size> rotated;
      prepare(head(op.k, row, h), op.k_norm, rope, rotated.data());
      append(span, at, h, rotated.data(), head(op.v, row, h));
    }
  }

  // Writes each query's softmax over one chunk. Its sum is 0 for a query that comes before the chunk.
  void attend(Block block, int chunk, float* scores, float* out) const {
    const Kernels& kernels = run.kernels;
    const Span& span = run.batch.spans[block.span];
    const int count = block.rows * group();
    const int width = kernels.panel_width();
    const int start = chunk * chunk_tokens;
    const Selection<float> selected = seen_by_first(block);
    alignas(64) std::array<uint16_t, size_t{page_tokens} * max_head_size> gathered;
    const int first = selected.size() - 1 - start;
    const int length = std::min(chunk_tokens, first + block.rows);
    for (int at = 0; at < length; at += page_tokens) {
      if (!selected.is_dense()) gather_keys(span, selected, start + at, block.kv_head, gathered.data());
      kernels.floats.multiply(
          {.rows = count,
           .depth = size_,
           .width = round_up(std::min(page_tokens, length - at), width),
           .a = prepared(block.row, block.kv_head * group()),
           .a_stride = stride_,
           .type = Type::f16,
           .b = selected.is_dense() ? page_keys(span, start + at, block.kv_head, gathered.data()) : gathered.data(),
           .b_stride = width,
           .panel_stride = width * size_,
           .c = scores + at,
           .c_stride = score_stride});
    }
    for (int i = 0; i < count; ++i) {
      float* row = scores + i * score_stride;
      const int seen = std::clamp(first + i / group() + 1, 0, length);
      const float largest = seen > 0 ? kernels.largest(row, seen) : 0;
      stats(out + i * stride_) = {largest, kernels.exponentiate(row, largest, seen)};
      std::fill(row + seen, row + length, 0.0F);
    }
    for (int at = 0; at < length; at += page_tokens) {
      if (!selected.is_dense()) gather_values(span, selected, start + at, block.kv_head, gathered.data());
      kernels.floats.multiply(
          {.rows = count,
           .depth = std::min(page_tokens, length - at),
           .width = size_,
           .a = scores + at,
           .a_stride = score_stride,
           .type = Type::f16,
           .b = selected.is_dense() ? page_values(span, start + at, block.kv_head, gathered.data()) : gathered.data(),
           .b_stride = size_,
           .panel_stride = width,
           .c = out,
           .c_stride = stride_,
           .add = at > 0});
    }
  }

  void merge(Block block, float* into, float* from) const {
    for (int i = 0; i < block.rows * group(); ++i, into += stride_, from += stride_) {
      SoftmaxStats& whole = stats(into);
      const SoftmaxStats part = stats(from);
      if (part.sum == 0) continue;
      if (part.largest > whole.largest) {
        const float factor = std::exp(whole.largest - part.largest);
        run.kernels.scale(into, factor, into, size_);
        whole = {part.largest, whole.sum * factor};
      }
      const float factor = std::exp(part.largest - whole.largest);
      run.kernels.add_scaled(into, factor, from, size_);
      whole.sum += factor * part.sum;
    }
  }

  void finish(Block block, float* softmax) const {
    for (int i = 0; i < block.rows * group(); ++i, softmax += stride_) {
      const int row = block.row + i / group();
      const int index = block.kv_head * group() + i % group();
      float* out = head(op.out, row, index);
      run.kernels.scale(softmax, 1 / stats(softmax).sum, out, size_);
      if (op.gated) run.kernels.gate(gate(op.q, row, index), out, out, size_);
    }
  }

  void by_blocks(std::span<const Block> blocks) const {
    const ThreadScratch scratch = run.thread_scratch(2 * block_floats() + score_floats());
    run.pool.run(static_cast<int>(blocks.size()), [&](int task, int thread) {
      float* whole = scratch[thread];
      float* part = whole + block_floats();
      for (int chunk = 0; chunk < chunks(blocks[task]); ++chunk) {
        attend(blocks[task], chunk, part + block_floats(), chunk == 0 ? whole : part);
        if (chunk > 0) merge(blocks[task], whole, part);
      }
      finish(blocks[task], whole);
    });
  }

  void by_chunks(std::span<const Block> blocks) const {
    int max_chunks = 0;
    for (const Block& block : blocks) max_chunks = std::max(max_chunks, chunks(block));
    if (max_chunks == 1) return by_blocks(blocks);
    const auto count = static_cast<int>(blocks.size());
    float* parts = run.workspace.partials.get(count * max_chunks * block_floats());
    const ThreadScratch scratch = run.thread_scratch(score_floats());
    run.pool.run(count * max_chunks, [&](int task, int thread) {
      const Block block = blocks[task / max_chunks];
      if (task % max_chunks < chunks(block))
        attend(block, task % max_chunks, scratch[thread], parts + task * block_floats());
    });
    run.pool.run(count, [&](int task, int /*thread*/) {
      float* whole = parts + task * max_chunks * block_floats();
      for (int chunk = 1; chunk < chunks(blocks[task]); ++chunk)
        merge(blocks[task], whole, whole + chunk * block_floats());
      finish(blocks[task], whole);
    });
  }

  int size_;
  int stride_;  // of a query, and of a softmax
  int block_rows_;
  float* queries_;  // [kv_heads][rows][group], after RoPE and scaling
};

}  // namespace

void run(const Run& run, const Attention& op) { Forward(run, op)(); }

}  // namespace silt::cpu
