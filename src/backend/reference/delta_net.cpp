// Gated DeltaNet, forward and backward. A layer's part of a state is a matrix [value_size][key_size] for each value
// head, then the convolution's last inputs [taps - 1][channels], oldest first.
#include <algorithm>

#include "backend/reference/run.h"

namespace silt::reference {
namespace {

constexpr int past = DeltaNet::taps - 1;
constexpr double l2_epsilon = 1e-6;
constexpr int chunk_rows = 32;  // the backward pass keeps a matrix for each chunk, and for each row of one chunk

double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

Vector l2_normalize(ConstRow x, double length) {
  Vector out(x.size());
  add_scaled(out, length / std::sqrt(dot(x, x) + l2_epsilon), x);
  return out;
}

void add_l2_normalize_backward(ConstRow x, double length, ConstRow d_out, Row d_x) {
  const double square = dot(x, x) + l2_epsilon;
  add_scaled(d_x, length / std::sqrt(square), d_out);
  add_scaled(d_x, -length * dot(d_out, x) / (square * std::sqrt(square)), x);
}

// What one value head does at one row.
struct Step {
  Vector q;
  Vector k;
  double decay;
  double beta;
  Vector error;  // v - decay * S k
  Vector o;      // before the gated norm
};

// One span's view of the op. Rows count from the span's first.
class Recurrence {
 public:
  Recurrence(const Run& run, const DeltaNet& op, const Span& span, int first)
      : run_(run), op_(op), span_(span), first_(first), start_(static_cast<size_t>(op.state_elements())) {
    if (span.state_in != nullptr) {
      const Vector& stored = static_cast<const StoredState*>(span.state_in)->values;
      std::copy_n(stored.begin() + op.state_offset, start_.size(), start_.begin());
    }
    for (int row = 0; row < span.rows; ++row) {
      Vector& mixed = mixed_.emplace_back(op.channels());
      for (int channel = 0; channel < op.channels(); ++channel) mixed[channel] = silu(convolve(row, channel));
    }
  }

  void forward() const {
    run_rows(span_.rows, span_.state_out);
    if (span_.rollback_state != nullptr) run_rows(span_.rollback_rows, span_.rollback_state);
  }

  void run_rows(int rows, State* state) const {
    Vector end;
    for (int head = 0; head < op_.value_heads; ++head) {
      Vector matrix = start_matrix(head);
      for (int row = 0; row < rows; ++row) {
        const Vector normed = normalize(advance(matrix, row, head).o, op_.norm);
        for (int j = 0; j < op_.value_size; ++j) at(op_.out, row, head)[j] = normed[j] * gate(at(op_.z, row, head)[j]);
      }
      end.insert(end.end(), matrix.begin(), matrix.end());
    }
    if (state == nullptr) return;
    for (int row = rows - past; row < rows; ++row) end.insert(end.end(), input(row).begin(), input(row).end());
    std::ranges::copy(end, static_cast<StoredState*>(state)->values.begin() + op_.state_offset);
  }

  void backward(const DeltaNetBackward& op) const {
    std::vector<Vector> d_mixed(mixed_.size(), Vector(op_.channels()));
    for (int head = 0; head < op_.value_heads; ++head) {
      const std::vector<Vector> chunks = matrices(start_matrix(head), 0, span_.rows, chunk_rows, head);
      Vector d_matrix(chunks[0].size());
      for (int chunk = static_cast<int>(chunks.size()); chunk-- > 0;) {
        const int begin = chunk * chunk_rows;
        const int end = std::min(begin + chunk_rows, span_.rows);
        const std::vector<Vector> before = matrices(chunks[chunk], begin, end, 1, head);
        for (int row = end; row-- > begin;) step_backward(op, before[row - begin], row, head, d_matrix, d_mixed[row]);
      }
    }
    for (int row = 0; row < span_.rows; ++row) {
      for (int channel = 0; channel < op_.channels(); ++channel) {
        const double d_sum = d_mixed[row][channel] * silu_derivative(convolve(row, channel));
        for (int tap = std::max(0, past - row); tap < DeltaNet::taps; ++tap) {
          run_.row(op.d_qkv, first_ + row - past + tap)[channel] += d_sum * tap_weight(channel, tap);
        }
      }
    }
  }

 private:
  double gate(double z) const { return op_.sigmoid_gate ? sigmoid(z) : silu(z); }

  ConstRow input(int row) const {
    if (row >= 0) return run_.row(op_.qkv, first_ + row);
    return ConstRow(start_).subspan(op_.matrix_elements() + (row + past) * op_.channels(), op_.channels());
  }

  double tap_weight(int channel, int tap) const { return values_of(op_.convolution)[channel * DeltaNet::taps + tap]; }

  double convolve(int row, int channel) const {
    double sum = 0;
    for (int tap = 0; tap < DeltaNet::taps; ++tap) sum += tap_weight(channel, tap) * input(row - past + tap)[channel];
    return sum;
  }

  Row at(Value value, int row, int head) const {
    return run_.part(value, first_ + row, head * op_.value_size, op_.value_size);
  }
  double& gate(Value value, int row, int head) const { return run_.row(value, first_ + row)[head]; }
  double time_step(int row, int head) const { return gate(op_.a, row, head) + values_of(op_.dt_bias)[head]; }
  double query_length() const { return 1 / std::sqrt(static_cast<double>(op_.key_size)); }

  // Parts of a row of channels, and of a matrix.
  auto q_of(auto& all, int head) const {
    return std::span(all).subspan(op_.key_head(head) * op_.key_size, op_.key_size);
  }
  auto k_of(auto& all, int head) const {
    return std::span(all).subspan((op_.key_heads + op_.key_head(head)) * op_.key_size, op_.key_size);
  }
  auto v_of(auto& all, int head) const {
    return std::span(all).subspan(2 * op_.key_heads * op_.key_size + head * op_.value_size, op_.value_size);
  }
  auto line(auto& matrix, int j) const { return std::span(matrix).subspan(j * op_.key_size, op_.key_size); }

  Vector start_matrix(int head) const {
    const int size = op_.key_size * op_.value_size;
    return {start_.begin() + head * size, start_.begin() + (head + 1) * size};
  }

  Step advance(Vector& matrix, int row, int head) const {
    Step step{.q = l2_normalize(q_of(mixed_[row], head), query_length()),
              .k = l2_normalize(k_of(mixed_[row], head), 1),
              .decay = std::exp(values_of(op_.decay)[head] * softplus(time_step(row, head))),
              .beta = sigmoid(gate(op_.b, row, head))};
    for (double& element : matrix) element *= step.decay;
    for (int j = 0; j < op_.value_size; ++j) {
      step.error.push_back(v_of(mixed_[row], head)[j] - dot(line(matrix, j), step.k));
      add_scaled(line(matrix, j), step.beta * step.error[j], step.k);
      step.o.push_back(dot(line(matrix, j), step.q));
    }
    return step;
  }

  // The matrix before every `stride`-th row from `begin`, given that before `begin`.
  std::vector<Vector> matrices(Vector matrix, int begin, int end, int stride, int head) const {
    std::vector<Vector> kept;
    for (int row = begin; row < end; ++row) {
      if ((row - begin) % stride == 0) kept.push_back(matrix);
      advance(matrix, row, head);
    }
    return kept;
  }

  Vector gated_norm_backward(const DeltaNetBackward& op, ConstRow o, int row, int head) const {
    const Vector normed = normalize(o, op_.norm);
    Vector d_normed(o.size());
    for (int j = 0; j < op_.value_size; ++j) {
      const double z = at(op_.z, row, head)[j];
      const double d_out = at(op.d_out, row, head)[j];
      at(op.d_z, row, head)[j] = d_out * normed[j] * (op_.sigmoid_gate ? sigmoid(z) * sigmoid(-z) : silu_derivative(z));
      d_normed[j] = d_out * gate(z);
    }
    return normalize_backward(o, op_.norm, d_normed);
  }

  // Turns d_matrix from the gradient of the state after the row into that of the state before it.
  void step_backward(const DeltaNetBackward& op, const Vector& before, int row, int head, Vector& d_matrix,
                     Vector& d_mixed) const {
    Vector after = before;
    const Step step = advance(after, row, head);
    const Vector d_o = gated_norm_backward(op, step.o, row, head);
    Vector d_q(step.q.size());
    Vector d_k(step.k.size());
    double d_beta = 0;
    for (int j = 0; j < op_.value_size; ++j) {
      const Row d_line = line(d_matrix, j);
      add_scaled(d_q, d_o[j], line(after, j));
      add_scaled(d_line, d_o[j], step.q);
      const double d_write = dot(d_line, step.k);
      const double d_error = step.beta * d_write;
      d_beta += d_write * step.error[j];
      v_of(d_mixed, head)[j] = d_error;
      add_scaled(d_k, step.beta * step.error[j], d_line);
      add_scaled(d_k, -d_error * step.decay, line(before, j));
      add_scaled(d_line, -d_error, step.k);
    }
    for (double& element : d_matrix) element *= step.decay;
    gate(op.d_a, row, head) = dot(d_matrix, before) * values_of(op_.decay)[head] * sigmoid(time_step(row, head));
    gate(op.d_b, row, head) = d_beta * step.beta * (1 - step.beta);
    add_l2_normalize_backward(q_of(mixed_[row], head), query_length(), d_q, q_of(d_mixed, head));
    add_l2_normalize_backward(k_of(mixed_[row], head), 1, d_k, k_of(d_mixed, head));
  }

  const Run& run_;
  const DeltaNet& op_;
  const Span& span_;
  int first_;
  Vector start_;               // this layer's state before the span
  std::vector<Vector> mixed_;  // each row after the convolution and silu
};

}  // namespace

void run(const Run& run, const DeltaNet& op) {
  run.each_span([&](const Span& span, int first) { Recurrence(run, op, span, first).forward(); });
}

void run(const Run& run, const DeltaNetBackward& op) {
  std::ranges::fill(run.all(op.d_qkv), 0);
  run.each_span([&](const Span& span, int first) { Recurrence(run, op.forward, span, first).backward(op); });
}

}  // namespace silt::reference
