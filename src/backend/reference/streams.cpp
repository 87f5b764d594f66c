// Hyper-connections, and the n-gram embedding that is added to their streams.
#include <algorithm>

#include "backend/ngrams.h"
#include "backend/reference/run.h"

namespace silt::reference {
namespace {

// Calls body(row, stream, of), where of(value) is that stream of that row of a value like `all`.
template <class Body>
void each_stream(const Run& run, Value all, int streams, const Body& body) {
  const int width = run.graph.width(all) / streams;
  for (int row = 0; row < run.rows(all); ++row) {
    for (int stream = 0; stream < streams; ++stream) {
      body(row, stream, [&](Value value) { return run.part(value, row, stream * width, width); });
    }
  }
}

}  // namespace

void run(const Run& run, const StreamNorm& op) {
  each_stream(run, op.x, op.streams, [&](int /*row*/, size_t stream, auto of) {
    std::ranges::copy(normalize(of(op.x), op.norm, stream * of(op.x).size()), of(op.out).begin());
  });
}

void run(const Run& run, const StreamNormBackward& op) {
  each_stream(run, op.d_x, op.forward.streams, [&](int /*row*/, size_t stream, auto of) {
    const Row x = of(op.forward.x);
    std::ranges::copy(normalize_backward(x, op.forward.norm, of(op.d_out), stream * x.size()), of(op.d_x).begin());
  });
}

void run(const Run& run, const Silu& op) { std::ranges::transform(run.all(op.x), run.all(op.out).begin(), silu); }

void run(const Run& run, const SiluBackward& op) {
  std::ranges::transform(run.all(op.x), run.all(op.d_out), run.all(op.d_x).begin(),
                         [](double x, double d_out) { return d_out * silu_derivative(x); });
}

void run(const Run& run, const ReadStreams& op) {
  std::ranges::fill(run.all(op.out), 0);
  each_stream(run, op.x, run.graph.width(op.x) / run.graph.width(op.out), [&](int row, int /*stream*/, auto of) {
    const Row out = run.row(op.out, row);
    for (size_t i = 0; i < out.size(); ++i) out[i] += sigmoid(of(op.gates)[i]) * of(op.x)[i];
  });
}

void run(const Run& run, const ReadStreamsBackward& op) {
  each_stream(run, op.x, run.graph.width(op.x) / run.graph.width(op.d_out), [&](int row, int /*stream*/, auto of) {
    const Row d_out = run.row(op.d_out, row);
    for (size_t i = 0; i < d_out.size(); ++i) {
      const double open = sigmoid(of(op.gates)[i]);
      of(op.d_x)[i] = d_out[i] * open;
      of(op.d_gates)[i] = d_out[i] * open * (1 - open) * of(op.x)[i];
    }
  });
}

void run(const Run& run, const WriteStreams& op) {
  each_stream(run, op.out, op.streams, [&](int row, int stream, auto of) {
    std::ranges::fill(of(op.out), 0);
    if (op.x) add_scaled(of(op.out), 1, of(op.x));
    add_scaled(of(op.out), op.gates ? op.gain * sigmoid(run.row(op.gates, row)[stream]) : 1, run.row(op.y, row));
  });
}

void run(const Run& run, const WriteStreamsBackward& op) {
  std::ranges::fill(run.all(op.d_y), 0);
  each_stream(run, op.d_out, run.graph.width(op.gates), [&](int row, int stream, auto of) {
    const double open = sigmoid(run.row(op.gates, row)[stream]);
    add_scaled(run.row(op.d_y, row), op.gain * open, of(op.d_out));
    run.row(op.d_gates, row)[stream] = op.gain * open * (1 - open) * dot(of(op.d_out), run.row(op.y, row));
  });
}

void run(const Run& run, const MatchStreams& op) {
  each_stream(run, op.a, run.graph.width(op.out), [&](int row, int stream, auto of) {
    const double match = dot(of(op.a), of(op.b)) / std::sqrt(static_cast<double>(of(op.a).size()));
    run.row(op.out, row)[stream] = match == 0 ? 0 : std::copysign(std::sqrt(std::max(std::abs(match), 1e-6)), match);
  });
}

void run(const Run& run, const EmbedNgrams& op) {
  std::ranges::copy(embed_ngrams(*op.table, run.batch), run.all(op.out).begin());
}

void run(const Run& run, const DilatedConvolution& op) {
  const int64_t width = run.graph.width(op.x);
  const int64_t window = op.reach() * width;
  run.each_span([&](const Span& span, int first) {
    Vector rows(window);
    if (const auto* state = static_cast<const StoredState*>(span.state_in)) {
      std::copy_n(state->values.begin() + op.state_offset, window, rows.begin());
    }
    const Row x = run.part(op.x, first, 0, span.rows * width);
    rows.insert(rows.end(), x.begin(), x.end());
    const Row out = run.part(op.out, first, 0, span.rows * width);
    for (int64_t at = 0; at < std::ssize(out); ++at) {
      double sum = 0;
      for (int tap = 0; tap < op.taps; ++tap) {
        sum += values_of(op.weights)[at % width * op.taps + tap] * rows[at + width * tap * op.dilation];
      }
      out[at] = silu(sum);
    }
    for (const auto& [state, after] :
         {std::pair{span.state_out, span.rows}, {span.rollback_state, span.rollback_rows}}) {
      if (state == nullptr) continue;
      std::copy_n(rows.begin() + after * width, window,
                  static_cast<StoredState*>(state)->values.begin() + op.state_offset);
    }
  });
}

}  // namespace silt::reference
