// Hyper-connections, and the n-gram embedding that is added to their streams.
#include <cmath>

#include "backend/cpu/run.h"
#include "backend/ngrams.h"

namespace silt::cpu {
namespace {

// Calls body(row, stream, of), where of(value) is that stream of that row of a value like `all`.
template <class Body>
void each_stream(const Run& run, Value all, int width, const Body& body) {
  run.each_row(all, [&](int row, int /*thread*/) {
    for (int stream = 0; stream * width < run.width(all); ++stream) {
      body(row, stream, [&](Value value) { return run.row(value, row) + stream * width; });
    }
  });
}

}  // namespace

void run(const Run& run, const StreamNorm& op) {
  const int width = run.width(op.x) / op.streams;
  each_stream(run, op.x, width, [&](int /*row*/, int stream, auto of) {
    const float factor = inverse_rms(run.kernels, of(op.x), op.norm, width);
    run.kernels.multiply(of(op.x), values_of(op.norm.scale) + stream * width, factor, of(op.out), width);
  });
}

void run(const Run& run, const StreamNormBackward& op) {
  const Norm norm = op.forward.norm;
  const int width = run.width(op.d_x) / op.forward.streams;
  each_stream(run, op.d_x, width, [&](int /*row*/, int stream, auto of) {
    const float* x = of(op.forward.x);
    const float factor = inverse_rms(run.kernels, x, norm, width);
    run.kernels.multiply(of(op.d_out), values_of(norm.scale) + stream * width, factor, of(op.d_x), width);
    const float projection = run.kernels.dot(of(op.d_x), x, width) * factor * factor / static_cast<float>(width);
    run.kernels.add_scaled(of(op.d_x), -projection, x, width);
  });
}

void run(const Run& run, const Silu& op) {
  run.each_row(op.x, [&](int row, int /*thread*/) {
    run.kernels.gate(run.row(op.x, row), run.row(op.x, row), run.row(op.out, row), run.width(op.x));
  });
}

void run(const Run& run, const SiluBackward& op) {
  run.each_row(op.x, [&](int row, int /*thread*/) {
    run.kernels.glu_derivative(run.row(op.x, row), run.row(op.d_out, row), run.row(op.d_x, row), run.width(op.x));
  });
}

void run(const Run& run, const ReadStreams& op) {
  const int width = run.width(op.out);
  const ThreadScratch scratch = run.thread_scratch(width);
  run.each_row(op.x, [&](int row, int thread) {
    float* out = run.row(op.out, row);
    for (int at = 0; at < run.width(op.x); at += width) {
      run.kernels.gate(run.row(op.gates, row) + at, run.row(op.x, row) + at, at == 0 ? out : scratch[thread], width);
      if (at > 0) run.kernels.add(out, scratch[thread], out, width);
    }
  });
}

void run(const Run& run, const ReadStreamsBackward& op) {
  const int width = run.width(op.d_out);
  each_stream(run, op.x, width, [&](int row, int /*stream*/, auto of) {
    run.kernels.gate(of(op.gates), run.row(op.d_out, row), of(op.d_x), width);
    run.kernels.scale(of(op.gates), -1, of(op.d_gates), width);
    run.kernels.gate(of(op.d_gates), of(op.d_x), of(op.d_gates), width);
    run.kernels.multiply(of(op.d_gates), of(op.x), 1, of(op.d_gates), width);
  });
}

void run(const Run& run, const WriteStreams& op) {
  const int width = run.width(op.y);
  each_stream(run, op.out, width, [&](int row, int stream, auto of) {
    const float strength = op.gates ? op.gain * sigmoid(run.row(op.gates, row)[stream]) : 1;
    run.kernels.scale(run.row(op.y, row), strength, of(op.out), width);
    if (op.x) run.kernels.add(of(op.x), of(op.out), of(op.out), width);
  });
}

void run(const Run& run, const WriteStreamsBackward& op) {
  const int width = run.width(op.y);
  each_stream(run, op.d_out, width, [&](int row, int stream, auto of) {
    const float gate = run.row(op.gates, row)[stream];
    const float strength = op.gain * sigmoid(gate);
    if (stream == 0) std::fill_n(run.row(op.d_y, row), width, 0.0F);
    run.kernels.add_scaled(run.row(op.d_y, row), strength, of(op.d_out), width);
    run.row(op.d_gates, row)[stream] =
        strength * sigmoid(-gate) * run.kernels.dot(of(op.d_out), run.row(op.y, row), width);
  });
}

void run(const Run& run, const MatchStreams& op) {
  const int width = run.width(op.a) / run.width(op.out);
  each_stream(run, op.a, width, [&](int row, int stream, auto of) {
    const float match = run.kernels.dot(of(op.a), of(op.b), width) / std::sqrt(static_cast<float>(width));
    run.row(op.out, row)[stream] = match == 0 ? 0 : std::copysign(std::sqrt(std::max(std::abs(match), 1e-6F)), match);
  });
}

void run(const Run& run, const EmbedNgrams& op) {
  std::ranges::copy(embed_ngrams(*op.table, run.batch), run.row(op.out, 0));
}

void run(const Run& run, const DilatedConvolution& op) {
  const int64_t width = run.width(op.x);
  const std::vector<float> zeros(width);
  // `at` counts from the span's first row.
  const auto input = [&](int span, int at) -> const float* {
    if (at >= 0) return run.row(op.x, run.first_rows[span] + at);
    const State* state = run.batch.spans[span].state_in;
    return state == nullptr ? zeros.data() : elements_of<float>(state) + op.state_offset + (op.reach() + at) * width;
  };
  run.each_row(op.x, [&](int row, int /*thread*/) {
    const int span = run.span_of(row);
    float* out = run.row(op.out, row);
    std::fill_n(out, width, 0.0F);
    for (int tap = 0; tap < op.taps; ++tap) {
      const float* x = input(span, row - run.first_rows[span] - op.reach() + tap * op.dilation);
      const float* weights = values_of(op.weights) + tap;
      for (int64_t channel = 0; channel < width; ++channel) out[channel] += weights[channel * op.taps] * x[channel];
    }
    run.kernels.gate(out, out, out, run.width(op.x));
  });
  run.pool.run(run.spans(), [&](int index, int /*thread*/) {
    const Span& span = run.batch.spans[index];
    for (const auto& [state, after] :
         {std::pair{span.rollback_state, span.rollback_rows}, {span.state_out, span.rows}}) {
      for (int slot = 0; state != nullptr && slot < op.reach(); ++slot) {
        std::copy_n(input(index, after - op.reach() + slot), width,
                    elements_of<float>(state) + op.state_offset + slot * width);
      }
    }
  });
}

}  // namespace silt::cpu
