// Attention's backward pass. A task takes one KV head of one span, and recomputes each query's softmax.
#include "backend/cpu/attention.h"

namespace silt::cpu {
namespace {

class Backward : Heads {
 public:
  // `scratch` holds 2 * head_size + 1 floats for each position.
  Backward(const Run& run, const AttentionBackward& backward, int span, int kv_head, float* scratch)
      : Heads{run, backward.forward},
        backward_(backward),
        span_(run.batch.spans[span]),
        first_(run.first_rows[span]),
        kv_head_(kv_head),
        size_(op.head_size),
        keys_(scratch),
        values_(keys_ + int64_t{span_.position + span_.rows} * size_),
        weights_(values_ + (values_ - keys_)) {}

  void operator()() const {
    read_cache();
    for (int row = first_; row < first_ + span_.rows; ++row) {
      for (const Value gradient : {backward_.d_k, backward_.d_v})
        std::fill_n(head(gradient, row, kv_head_), size_, 0.0F);
    }
    for (int row = first_ + span_.rows; row-- > first_;) {  // so that a key's gradient is complete when its row is done
      const Rope rope(op, span_.rope_at(span_.position + row - first_));
      for (int h = kv_head_ * group(); h < (kv_head_ + 1) * group(); ++h) attend_backward(row, h, rope);
      prepare_backward(head(op.k, row, kv_head_), op.k_norm, rope, head(backward_.d_k, row, kv_head_));
    }
  }

 private:
  void read_cache() const {
    const int width = run.kernels.panel_width();
    std::array<uint16_t, size_t{page_tokens} * max_head_size> buffer;
    for (int first = 0, end = span_.position + span_.rows; first < end; first += page_tokens) {
      const int count = std::min(page_tokens, end - first);
      const uint16_t* keys = page_keys(span_, first, kv_head_, buffer.data());
      for (int at = 0; at < count; ++at) {
        std::array<uint16_t, max_head_size> halves;
        for (int i = 0; i < size_; ++i) halves[i] = keys[(at - at % width) * size_ + i * width + at % width];
        run.kernels.from_halves(halves.data(), keys_ + int64_t{first + at} * size_, size_);
      }
      const uint16_t* values = page_values(span_, first, kv_head_, buffer.data());
      run.kernels.from_halves(values, values_ + int64_t{first} * size_, count * size_);
    }
  }

  void prepare_backward(const float* x, const std::optional<Norm>& norm, const Rope& rope, float* gradient) const {
    rope.apply(gradient, -1);
    if (norm) run.normalize_backward(x, *norm, gradient, gradient, size_);
  }

  void attend_backward(int row, int index, const Rope& rope) const {
    const Kernels& kernels = run.kernels;
    const Selection<float> selected = selection(span_.position + row - first_, row);
    const int seen = selected.size();
    std::array<float, max_head_size> q;
    prepare(query(op.q, row, index), op.q_norm, rope, q.data());
    for (int i = 0; i < seen; ++i) {
      weights_[i] = kernels.dot(q.data(), keys_ + int64_t{selected[i]} * size_, size_) * score_scale();
    }
    const float inverse = 1 / kernels.exponentiate(weights_, kernels.largest(weights_, seen), seen);

    const float* out = head(op.out, row, index);
    const float* d_out = head(backward_.d_out, row, index);
    const float* d_mix = d_out;
    std::array<float, max_head_size> gated;
    if (op.gated) {
      float* d_gate = gate(backward_.d_q, row, index);
      kernels.gate(gate(op.q, row, index), d_out, gated.data(), size_);
      for (int i = 0; i < size_; ++i) d_gate[i] = (d_out[i] - gated[i]) * out[i];
      d_mix = gated.data();
    }
    const float mean = kernels.dot(d_out, out, size_);
    float* d_q = query(backward_.d_q, row, index);
    std::fill_n(d_q, size_, 0.0F);
    for (int i = 0; i < seen; ++i) {
      const int64_t at = selected[i];
      const float p = weights_[i] * inverse;
      const float d_score = p * (kernels.dot(d_mix, values_ + at * size_, size_) - mean) * score_scale();
      kernels.add_scaled(d_q, d_score, keys_ + at * size_, size_);
      if (at < span_.position) continue;
      kernels.add_scaled(head(backward_.d_k, first_ + at - span_.position, kv_head_), d_score, q.data(), size_);
      kernels.add_scaled(head(backward_.d_v, first_ + at - span_.position, kv_head_), p, d_mix, size_);
    }
    prepare_backward(query(op.q, row, index), op.q_norm, rope, d_q);
  }

  const AttentionBackward& backward_;
  const Span& span_;
  int first_;
  int kv_head_;
  int size_;
  float* keys_;
  float* values_;
  float* weights_;
};

}  // namespace

void run(const Run& run, const AttentionBackward& op) {
  int64_t longest = 0;
  for (const Span& span : run.batch.spans) longest = std::max<int64_t>(longest, span.position + span.rows);
  const int kv_heads = op.forward.kv_heads;
  const ThreadScratch scratch = run.thread_scratch(longest * (2 * op.forward.head_size + 1));
  run.pool.run(run.spans() * kv_heads,
               [&](int task, int thread) { Backward(run, op, task / kv_heads, task % kv_heads, scratch[thread])(); });
}

}  // namespace silt::cpu
