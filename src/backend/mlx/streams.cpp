// Hyper-connections, and the n-gram embedding that is added to their streams.
#include <cmath>

#include "backend/mlx/run.h"
#include "backend/ngrams.h"

namespace silt::mlx {
namespace {

constexpr int stream_axis = 2;

array by_streams(const array& x, int streams) { return mx::reshape(x, {1, x.shape(row_axis), streams, -1}); }
array joined(const array& streams) { return mx::flatten(streams, stream_axis); }

array normalize_streams(const StreamNorm& op, const array& x) {
  return joined(mx::fast::rms_norm(by_streams(x, op.streams), {}, op.norm.epsilon)) * array_of(op.norm.scale);
}

array read_streams(const Run& run, const array& x, const array& gates, int width) {
  return mx::sum(by_streams(run.apply(sigmoid_gate, {gates, x})[0], x.shape(2) / width), stream_axis);
}

// What a write with gates adds.
array written(const Run& run, const array& gates, float gain, const array& y) {
  return joined(run.apply(sigmoid_gate, {by_streams(gates, gates.shape(2)), by_streams(y, 1)})[0]) * gain;
}

}  // namespace

void run(Run& run, const StreamNorm& op) { run.set(op.out, normalize_streams(op, run.floats(op.x))); }

void run(Run& run, const StreamNormBackward& op) {
  differentiate(run, [&](const Arrays& in) { return normalize_streams(op.forward, in[0]); }, {op.forward.x}, op.d_out,
                {op.d_x});
}

void run(Run& run, const Silu& op) { run.set(op.out, silu(run.floats(op.x))); }

void run(Run& run, const SiluBackward& op) {
  differentiate(run, [](const Arrays& in) { return silu(in[0]); }, {op.x}, op.d_out, {op.d_x});
}

void run(Run& run, const ReadStreams& op) {
  run.set(op.out, read_streams(run, run.stored(op.x), run.stored(op.gates), run.graph.width(op.out)));
}

void run(Run& run, const ReadStreamsBackward& op) {
  differentiate(run, [&](const Arrays& in) { return read_streams(run, in[0], in[1], run.graph.width(op.d_out)); },
                {op.x, op.gates}, op.d_out, {op.d_x, op.d_gates});
}

void run(Run& run, const WriteStreams& op) {
  const array added = op.gates ? written(run, run.stored(op.gates), op.gain, run.stored(op.y))
                               : mx::concatenate(Arrays(op.streams, run.floats(op.y)), 2);
  run.set(op.out, op.x ? run.floats(op.x) + added : added);
}

void run(Run& run, const WriteStreamsBackward& op) {
  differentiate(run, [&](const Arrays& in) { return written(run, in[0], op.gain, in[1]); }, {op.gates, op.y}, op.d_out,
                {op.d_gates, op.d_y});
}

void run(Run& run, const MatchStreams& op) {
  const array products = by_streams(run.floats(op.a) * run.floats(op.b), run.graph.width(op.out));
  const array match = mx::sum(products, 3) / std::sqrt(static_cast<float>(products.shape(3)));
  run.set(op.out, mx::sign(match) * mx::sqrt(mx::maximum(mx::abs(match), array(1e-6F))));
}

void run(Run& run, const EmbedNgrams& op) {
  run.set(op.out, make_array(embed_ngrams(*op.table, run.batch), {1, run.rows(op.out), run.graph.width(op.out)}));
}

void run(Run& run, const DilatedConvolution& op) {
  const array x = run.floats(op.x);
  const Arrays& weights = run.taps_of(op.weights, op.taps);
  const auto convolve = [&](int first, int rows, Arrays& window) {
    const array all = mx::concatenate({window[0], slice_axis(x, row_axis, first, rows)}, row_axis);
    window[0] = mx::contiguous(slice_axis(all, row_axis, rows, op.reach()));
    array sum = slice_axis(all, row_axis, 0, rows) * weights[0];
    for (int tap = 1; tap < op.taps; ++tap)
      sum = sum + slice_axis(all, row_axis, tap * op.dilation, rows) * weights[tap];
    return silu(sum);
  };
  run.set(op.out,
          run.scan_spans(op.state_offset, {mx::zeros({1, op.reach(), x.shape(2)})}, Run::Keep::states, convolve));
}

}  // namespace silt::mlx
