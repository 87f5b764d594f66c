// The indexer of block-sparse attention. Its part of a KV page holds the F16 raw keys [page_tokens][head_size], and
// then the pooled block keys [head_size][block_keys_in_page].
#include <numeric>

#include "backend/cpu/attention.h"

namespace silt::cpu {
namespace {

constexpr int pages_in_task = 64;

class Indexer {
 public:
  Indexer(const Run& run, const SelectBlocks& op)
      : run_(run), op_(op), size_(op.head_size), slots_(block_keys_in_page(op.block_tokens)) {}

  void operator()() const {
    run_.each_row(op_.k, [&](int row, int /*thread*/) {
      run_.kernels.to_halves(run_.row(op_.k, row), raw_key(span(row), position(row)), size_);
    });
    run_.each_row(op_.k, [&](int row, int /*thread*/) {
      if ((position(row) + 1) % op_.block_tokens == 0) pool(span(row), position(row) + 1 - op_.block_tokens);
    });
    const int rows = run_.rows(op_.q);
    int max_blocks = 0;
    for (int row = 0; row < rows; ++row) max_blocks = std::max(max_blocks, blocks(row));
    const int parts =
        max_blocks > op_.budget ? divide_up(max_blocks * op_.block_tokens, pages_in_task * page_tokens) : 0;
    const int step = std::min(rows, 4 * run_.pool.size());  // rows whose scores are held at once
    float* scores = run_.workspace.rows.get(int64_t{step} * max_blocks);
    const ThreadScratch scratch = run_.thread_scratch(max_blocks);
    for (int first = 0; first < rows; first += step) {
      const int count = std::min(step, rows - first);
      run_.pool.run(count * parts, [&](int task, int /*thread*/) {
        score(first + task / parts, task % parts * pages_in_task, scores + int64_t{task / parts} * max_blocks);
      });
      run_.pool.run(count, [&](int task, int thread) {
        top_k(first + task, scores + int64_t{task} * max_blocks, scratch[thread]);
      });
    }
  }

 private:
  const Span& span(int row) const { return run_.batch.spans[run_.span_of(row)]; }
  int position(int row) const { return span(row).position + row - run_.first_rows[run_.span_of(row)]; }
  int blocks(int row) const { return (position(row) + 1) / op_.block_tokens; }
  uint16_t* page(const Span& of, int index) const { return elements_of<uint16_t>(of.pages[index]) + op_.page_offset; }
  uint16_t* raw_key(const Span& of, int at) const { return page(of, at / page_tokens) + at % page_tokens * size_; }
  uint16_t* block_keys(const Span& of, int index) const { return page(of, index) + page_tokens * size_; }
  Rope rope(const Span& of, int at) const {
    return {Attention{.frequencies = op_.frequencies, .sections = op_.sections}, of.rope_at(at)};
  }

  void pool(const Span& of, int start) const {
    std::array<float, max_head_size> mean{};
    std::array<float, max_head_size> raw;
    for (int at = start; at < start + op_.block_tokens; ++at) {
      run_.kernels.from_halves(raw_key(of, at), raw.data(), size_);
      run_.kernels.add_scaled(mean.data(), 1 / static_cast<float>(op_.block_tokens), raw.data(), size_);
    }
    run_.normalize(mean.data(), op_.k_norm, mean.data(), size_);
    rope(of, start).apply(mean.data());
    std::array<uint16_t, max_head_size> halves;
    run_.kernels.to_halves(mean.data(), halves.data(), size_);
    uint16_t* key = block_keys(of, start / page_tokens) + start % page_tokens / op_.block_tokens;
    for (int i = 0; i < size_; ++i) key[i * slots_] = halves[i];
  }

  void score(int row, int first_page, float* scores) const {
    const int each = page_tokens / op_.block_tokens;
    const int end = std::min(blocks(row), (first_page + pages_in_task) * each);
    if (blocks(row) <= op_.budget || first_page * each >= end) return;
    std::array<float, size_t{SelectBlocks::max_heads} * max_head_size> queries;
    const Rope here = rope(span(row), position(row));
    for (int at = 0; at < op_.heads * size_; at += size_) {
      run_.normalize(run_.row(op_.q, row) + at, op_.q_norm, &queries[at], size_);
      here.apply(&queries[at]);
    }
    const Span& of = span(row);
    for (int first = first_page * each; first < end; first += each) {
      std::array<float, size_t{SelectBlocks::max_heads} * page_tokens> dots;
      run_.kernels.floats.multiply({.rows = op_.heads,
                                    .depth = size_,
                                    .width = slots_,
                                    .a = queries.data(),
                                    .a_stride = size_,
                                    .type = Type::f16,
                                    .b = block_keys(of, first / each),
                                    .b_stride = slots_,
                                    .panel_stride = run_.kernels.panel_width(),
                                    .c = dots.data(),
                                    .c_stride = slots_});
      for (int block = first; block < std::min(end, first + each); ++block) {
        scores[block] = 0;
        for (int head = 0; head < op_.heads; ++head)
          scores[block] += std::max(0.0F, dots[head * slots_ + block - first]);
      }
    }
  }

  void top_k(int row, const float* scores, float* scratch) const {
    const std::span out(run_.row(op_.out, row), op_.budget);
    const int count = blocks(row);
    if (count <= op_.budget) {
      std::iota(out.begin(), out.begin() + count, 0.0F);
      std::fill(out.begin() + count, out.end(), -1.0F);
      return;
    }
    std::nth_element(scratch, scratch + op_.budget - 1, std::copy_n(scores, count, scratch), std::greater{});
    const float threshold = scratch[op_.budget - 1];
    auto ties = std::count(scratch, scratch + op_.budget, threshold);
    for (int block = 0, taken = 0; taken < op_.budget; ++block) {
      if (scores[block] > threshold || (scores[block] == threshold && ties-- > 0))
        out[taken++] = static_cast<float>(block);
    }
  }

  const Run& run_;
  const SelectBlocks& op_;
  int size_;
  int slots_;
};

}  // namespace

void Heads::gather_keys(const Span& span, const Selection<float>& seen, int first, int kv_head, uint16_t* keys) const {
  const int width = run.kernels.panel_width();
  const int step = std::min(op.block_tokens, 4);
  for (int at = 0; at < std::min(page_tokens, seen.size() - first); at += step) {
    const uint16_t* from = key(span, seen[first + at], kv_head);
    uint16_t* to = keys + (at - at % width) * op.head_size + at % width;
    for (int i = 0; i < op.head_size * width; i += width) {
      step == 4 ? std::copy_n(from + i, 4, to + i) : std::copy_n(from + i, step, to + i);
    }
  }
}

void Heads::gather_values(const Span& span, const Selection<float>& seen, int first, int kv_head,
                          uint16_t* values) const {
  for (int at = 0; at < std::min(page_tokens, seen.size() - first); ++at) {
    std::copy_n(value(span, seen[first + at], kv_head), op.head_size, values + at * op.head_size);
  }
}

void run(const Run& run, const SelectBlocks& op) { Indexer(run, op)(); }

}  // namespace silt::cpu
