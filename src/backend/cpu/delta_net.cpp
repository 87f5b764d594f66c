// Gated DeltaNet, forward: the convolution by heads of channels, then the recurrence by value heads.
#include "backend/cpu/delta_net.h"

#include <cstring>

namespace silt::cpu {

Channels DeltaHeads::channels(int head) const {
  const int keyed = 2 * op.key_heads;
  if (head >= keyed) return {keyed * op.key_size + (head - keyed) * op.value_size, op.value_size, 0};
  return {head * op.key_size, op.key_size, head < op.key_heads ? 1 / std::sqrt(static_cast<float>(op.key_size)) : 1};
}

const float* DeltaHeads::input(int span, int row, Channels part) const {
  static constexpr std::array<float, max_delta_head_size> zeros{};
  if (row >= 0) return run.row(op.qkv, run.first_rows[span] + row) + part.first;
  const State* state = run.batch.spans[span].state_in;
  return state != nullptr ? window_in(state, past_taps + row, part) : zeros.data();
}

void DeltaHeads::convolve(int span, Channels part, bool silu, float* out) const {
  constexpr int step = 64;
  const int rows = run.batch.spans[span].rows;
  for (int row = 0; row < rows; row += step) {
    const int count = std::min(step, rows - row);
    std::array<const float*, past_taps + step> inputs;
    for (int i = 0; i < past_taps + count; ++i) inputs[i] = input(span, row + i - past_taps, part);
    run.kernels.delta.convolve(inputs.data(), count, values_of(op.convolution) + part.first * DeltaNet::taps,
                               part.count, silu, out + row * part.count);
  }
}

void DeltaHeads::mix(int span, Channels part) const {
  convolve(span, part, true, mixed_at(part, run.first_rows[span]));
  for (int row = run.first_rows[span]; part.length > 0 && row < run.first_rows[span + 1]; ++row) {
    float* x = mixed_at(part, row);
    run.kernels.scale(x, part.length / std::sqrt(run.kernels.dot(x, x, part.count) + l2_epsilon), x, part.count);
  }
}

DeltaGates DeltaHeads::gates(int row, int head) const {
  const float step = time_step(row, head);
  const float softplus = std::max(step, 0.0F) + std::log1p(std::exp(-std::abs(step)));
  const float exponent = values_of(op.decay)[head] * softplus;
  return {.decay = exponent < -60 ? 0 : std::exp(exponent),  // subnormals are slow to multiply
          .beta = sigmoid(run.row(op.b, row)[head]),
          .q_dot_k = run.kernels.dot(mixed_at(queries(head), row), mixed_at(keys(head), row), op.key_size)};
}

namespace {

void save_window(const DeltaHeads& heads, int index, Channels part, int rows, State* state) {
  for (int tap = 0; state != nullptr && tap < past_taps; ++tap) {
    std::memmove(heads.window_in(state, tap, part), heads.input(index, rows - past_taps + tap, part),
                 part.count * sizeof(float));
  }
}

void advance(const DeltaHeads& heads, int index, int head, float* scratch) {
  const Run& run = heads.run;
  const DeltaNet& op = heads.op;
  const Span& span = run.batch.spans[index];
  const int first = run.first_rows[index];
  float* after = span.state_out != nullptr ? heads.matrix_in(span.state_out, head) : scratch;
  if (span.state_in == nullptr) std::fill_n(after, heads.matrix_size(), 0.0F);
  float* output = scratch + heads.matrix_size();
  auto* gates = reinterpret_cast<DeltaGates*>(output + span.rows * op.value_size);
  for (int row = 0; row < span.rows; ++row) gates[row] = heads.gates(first + row, head);
  const float* before = span.state_in != nullptr ? heads.matrix_in(span.state_in, head) : after;
  const auto advance_rows = [&](int begin, int end, float* to) {
    run.kernels.delta.advance({.rows = end - begin,
                               .key_size = op.key_size,
                               .value_size = op.value_size,
                               .q = heads.mixed_at(heads.queries(head), first + begin),
                               .k = heads.mixed_at(heads.keys(head), first + begin),
                               .v = heads.mixed_at(heads.values(head), first + begin),
                               .gates = gates + begin,
                               .before = before,
                               .after = to,
                               .out = output + begin * op.value_size,
                               .out_stride = op.value_size});
    before = to;
  };
  if (span.rollback_state != nullptr) advance_rows(0, span.rollback_rows, heads.matrix_in(span.rollback_state, head));
  advance_rows(span.rollback_rows, span.rows, after);
  for (int row = first; row < first + span.rows; ++row, output += op.value_size) {
    run.normalize(output, op.norm, output, op.value_size);
    (op.sigmoid_gate ? run.kernels.gate : run.kernels.glu)(heads.at(op.z, row, head), output,
                                                           heads.at(op.out, row, head), op.value_size);
  }
}

}  // namespace

void run(const Run& run, const DeltaNet& op) {
  const DeltaHeads heads(run, op);
  run.pool.run(run.spans() * heads.heads(), [&](int task, int /*thread*/) {
    const Channels part = heads.channels(task % heads.heads());
    const int index = task / heads.heads();
    const Span& span = run.batch.spans[index];
    heads.mix(index, part);
    save_window(heads, index, part, span.rollback_rows, span.rollback_state);
    save_window(heads, index, part, span.rows, span.state_out);
  });
  const ThreadScratch scratch = run.thread_scratch(
      heads.matrix_size() + run.longest_span() * (op.value_size + sizeof(DeltaGates) / sizeof(float)));
  run.pool.run(run.spans() * op.value_heads, [&](int task, int thread) {
    advance(heads, task / op.value_heads, task % op.value_heads, scratch[thread]);
  });
}

}  // namespace silt::cpu
