// Gated DeltaNet's backward pass, with checkpointing: it stores the state at the start of each chunk of rows, and
// recomputes the states within one chunk at a time.
#include "backend/cpu/delta_net.h"

namespace silt::cpu {
namespace {

constexpr int chunk_rows = 8;

using HeadVector = std::array<float, max_delta_head_size>;

// The gradients of each value head's own view of q, k and v: [value_heads][rows][q, k, v].
struct HeadGradients {
  const DeltaNet& op;
  int64_t rows;
  float* start;

  int width() const { return 2 * op.key_size + op.value_size; }
  float* at(int head, int row) const { return start + (head * rows + row) * width(); }
};

// One value head of one span. Its matrices are [value_size][key_size].
class Recurrence {
 public:
  static int64_t scratch_size(const DeltaHeads& heads, int rows) {
    return int64_t{divide_up(rows, chunk_rows) + chunk_rows + 2} * heads.matrix_size();
  }

  Recurrence(const DeltaHeads& heads, const DeltaNetBackward& backward, HeadGradients gradients, int head)
      : heads_(heads),
        op_(heads.op),
        kernels_(heads.run.kernels),
        backward_(backward),
        gradients_(gradients),
        head_(head),
        keys_(op_.key_size),
        values_(op_.value_size),
        size_(heads.matrix_size()) {}

  void differentiate(int span, float* scratch) const {
    const int first = heads_.run.first_rows[span];
    const int end = heads_.run.first_rows[span + 1];
    const int chunks = divide_up(end - first, chunk_rows);
    float* d_matrix = scratch;
    float* steps = d_matrix + size_;
    float* starts = steps + (chunk_rows + 1) * size_;
    std::array<HeadVector, chunk_rows> errors;
    read_state(heads_.run.batch.spans[span].state_in, starts);
    for (int row = 0; row < (chunks - 1) * chunk_rows; ++row) {
      float* after = starts + (row / chunk_rows + 1) * size_;
      advance(first + row, row % chunk_rows == 0 ? after - size_ : after, after, errors[0]);
    }
    std::fill_n(d_matrix, size_, 0.0F);
    for (int chunk = chunks; chunk-- > 0;) {
      const int row = first + chunk * chunk_rows;
      const int count = std::min(chunk_rows, end - row);
      std::copy_n(starts + chunk * size_, size_, steps);
      for (int i = 0; i < count; ++i) advance(row + i, steps + i * size_, steps + (i + 1) * size_, errors[i]);
      for (int i = count; i-- > 0;) step_backward(row + i, steps + i * size_, errors[i], d_matrix);
    }
  }

 private:
  void read_state(const State* state, float* matrix) const {
    std::fill_n(matrix, size_, 0.0F);
    if (state == nullptr) return;
    const int strip = kernels_.delta.strip(values_);
    for (int j = 0; j < values_; ++j) {
      const float* column = heads_.matrix_in(state, head_) + (j - j % strip) * keys_ + j % strip;
      for (int i = 0; i < keys_; ++i) matrix[j * keys_ + i] = column[i * strip];
    }
  }

  // `error` becomes v - decay * S k.
  void advance(int row, const float* before, float* after, HeadVector& error) const {
    const DeltaGates gates = heads_.gates(row, head_);
    const float* k = heads_.mixed_at(heads_.keys(head_), row);
    const float* v = heads_.mixed_at(heads_.values(head_), row);
    kernels_.scale(before, gates.decay, after, size_);
    for (int j = 0; j < values_; ++j) error[j] = v[j] - kernels_.dot(after + j * keys_, k, keys_);
    for (int j = 0; j < values_; ++j) kernels_.add_scaled(after + j * keys_, gates.beta * error[j], k, keys_);
  }

  HeadVector gated_norm_backward(int row, const HeadVector& o) const {
    const float* z = heads_.at(op_.z, row, head_);
    const float* d_out = heads_.at(backward_.d_out, row, head_);
    float* d_z = heads_.at(backward_.d_z, row, head_);
    heads_.run.normalize(o.data(), op_.norm, d_z, values_);
    kernels_.multiply(d_z, d_out, 1, d_z, values_);
    HeadVector d_o;
    if (op_.sigmoid_gate) {  // whose derivative is sigmoid(z) * sigmoid(-z)
      kernels_.scale(z, -1, d_o.data(), values_);
      kernels_.gate(d_o.data(), d_z, d_z, values_);
    }
    (op_.sigmoid_gate ? kernels_.gate : kernels_.glu_derivative)(z, d_z, d_z, values_);
    (op_.sigmoid_gate ? kernels_.gate : kernels_.glu)(z, d_out, d_o.data(), values_);
    heads_.run.normalize_backward(o.data(), op_.norm, d_o.data(), d_o.data(), values_);
    return d_o;
  }

  // Turns d_matrix from the gradient of the state after the row into that of `before`. The state after the row follows
  // `before` in memory.
  void step_backward(int row, const float* before, const HeadVector& error, float* d_matrix) const {
    const DeltaGates gates = heads_.gates(row, head_);
    const float* after = before + size_;
    const float* q = heads_.mixed_at(heads_.queries(head_), row);
    const float* k = heads_.mixed_at(heads_.keys(head_), row);
    HeadVector o;
    for (int j = 0; j < values_; ++j) o[j] = kernels_.dot(after + j * keys_, q, keys_);
    const HeadVector d_o = gated_norm_backward(row, o);

    float* d_q = gradients_.at(head_, row);
    float* d_k = d_q + keys_;
    float* d_v = d_k + keys_;
    std::fill(d_q, d_v, 0.0F);
    float d_beta = 0;
    for (int j = 0; j < values_; ++j) {
      float* d_line = d_matrix + j * keys_;
      kernels_.add_scaled(d_line, d_o[j], q, keys_);
      const float d_write = kernels_.dot(d_line, k, keys_);
      d_beta += d_write * error[j];
      d_v[j] = gates.beta * d_write;
      kernels_.add_scaled(d_q, d_o[j], after + j * keys_, keys_);
      kernels_.add_scaled(d_k, gates.beta * error[j], d_line, keys_);
      kernels_.add_scaled(d_k, -d_v[j] * gates.decay, before + j * keys_, keys_);
      kernels_.add_scaled(d_line, -d_v[j], k, keys_);
    }
    kernels_.scale(d_matrix, gates.decay, d_matrix, size_);
    heads_.run.row(backward_.d_a, row)[head_] =
        kernels_.dot(d_matrix, before, size_) * values_of(op_.decay)[head_] * sigmoid(heads_.time_step(row, head_));
    heads_.run.row(backward_.d_b, row)[head_] = d_beta * gates.beta * (1 - gates.beta);
  }

  const DeltaHeads& heads_;
  const DeltaNet& op_;
  const Kernels& kernels_;
  const DeltaNetBackward& backward_;
  HeadGradients gradients_;
  int head_;
  int keys_;
  int values_;
  int64_t size_;
};

// The gradient of a row of `mixed`: the sum over the value heads that read it.
HeadVector gather_gradient(const DeltaHeads& heads, HeadGradients gradients, int index, int row) {
  const DeltaNet& op = heads.op;
  HeadVector sum{};
  if (index >= 2 * op.key_heads) {
    std::copy_n(gradients.at(index - 2 * op.key_heads, row) + 2 * op.key_size, op.value_size, sum.begin());
    return sum;
  }
  for (int head = 0; head < op.value_heads; ++head) {
    if (op.key_head(head) != index % op.key_heads) continue;
    heads.run.kernels.add(sum.data(), gradients.at(head, row) + index / op.key_heads * op.key_size, sum.data(),
                          op.key_size);
  }
  return sum;
}

void mix_backward(const DeltaHeads& heads, HeadGradients gradients, int span, int index, Value d_qkv, float* sums) {
  const Run& run = heads.run;
  const Kernels& kernels = run.kernels;
  const Channels part = heads.channels(index);
  const float* weights = values_of(heads.op.convolution) + part.first * DeltaNet::taps;
  const int first = run.first_rows[span];
  heads.convolve(span, part, false, sums);
  for (int row = first; row < run.first_rows[span + 1]; ++row, sums += part.count) {
    HeadVector gradient = gather_gradient(heads, gradients, index, row);
    if (part.length > 0) {
      HeadVector x;
      kernels.gate(sums, sums, x.data(), part.count);
      const float square = kernels.dot(x.data(), x.data(), part.count) + l2_epsilon;
      kernels.add_scaled(gradient.data(), -kernels.dot(gradient.data(), x.data(), part.count) / square, x.data(),
                         part.count);
      kernels.scale(gradient.data(), part.length / std::sqrt(square), gradient.data(), part.count);
    }
    kernels.glu_derivative(sums, gradient.data(), gradient.data(), part.count);
    std::fill_n(run.row(d_qkv, row) + part.first, part.count, 0.0F);
    for (int tap = std::max(0, past_taps - (row - first)); tap < DeltaNet::taps; ++tap) {
      float* d_input = run.row(d_qkv, row - past_taps + tap) + part.first;
      for (int i = 0; i < part.count; ++i) d_input[i] += gradient[i] * weights[i * DeltaNet::taps + tap];
    }
  }
}

}  // namespace

void run(const Run& run, const DeltaNetBackward& op) {
  const DeltaHeads heads(run, op.forward);
  const int value_heads = op.forward.value_heads;
  const int count = heads.heads();
  HeadGradients gradients{op.forward, run.rows(op.d_out), nullptr};
  gradients.start = run.workspace.partials.get(value_heads * gradients.rows * gradients.width());
  const ThreadScratch scratch = run.thread_scratch(
      std::max(Recurrence::scratch_size(heads, run.longest_span()), int64_t{run.longest_span()} * max_delta_head_size));

  run.pool.run(run.spans() * count,
               [&](int task, int /*thread*/) { heads.mix(task / count, heads.channels(task % count)); });
  run.pool.run(run.spans() * value_heads, [&](int task, int thread) {
    Recurrence(heads, op, gradients, task % value_heads).differentiate(task / value_heads, scratch[thread]);
  });
  run.pool.run(run.spans() * count, [&](int task, int thread) {
    mix_backward(heads, gradients, task / count, task % count, op.d_qkv, scratch[thread]);
  });
}

}  // namespace silt::cpu
