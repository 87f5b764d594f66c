// Attention, forward and backward. Heads are [1, heads, rows, head_size].
//
// RoPE's angles come from the host. MLX's own op takes the reciprocals of the frequencies, and the last bit that is
// lost there turns a pair by a degree at the end of a long context.
#include <cmath>
#include <numeric>

#include "backend/mlx/pages.h"
#include "backend/mlx/run.h"

namespace silt::mlx {
namespace {

constexpr int head_row_axis = 2;

array by_heads(const array& x, int heads) {
  const int rows = x.shape(row_axis);
  if (rows == 1) return mx::reshape(x, {1, heads, 1, -1});
  return mx::swapaxes(mx::reshape(x, {1, rows, heads, -1}), 1, 2);
}

array by_rows(const array& heads) {
  const int rows = heads.shape(head_row_axis);
  return mx::reshape(rows == 1 ? heads : mx::swapaxes(heads, 1, 2), {1, rows, -1});
}

// Each element's partner, and by row its cosine and the signed sine of its partner.
Arrays make_turns(const Batch& batch, const Attention& op) {
  const std::vector<float>& frequencies = matrix_of(op.frequencies).values;
  const auto pairs = static_cast<int>(frequencies.size());
  const int rows = batch.rows();
  std::vector<int32_t> partners(op.head_size);
  std::iota(partners.begin(), partners.end(), 0);
  std::vector<float> cosines(rows * op.head_size, 1);
  std::vector<float> sines(cosines.size());
  for (int pair = 0; pair < pairs; ++pair) {
    const int a = op.pairs == RopePairs::halves ? pair : 2 * pair;
    const int b = op.pairs == RopePairs::halves ? pair + pairs : a + 1;
    std::swap(partners[a], partners[b]);
    int at = 0;
    for (const Span& span : batch.spans) {
      for (int row = 0; row < span.rows; ++row, at += op.head_size) {
        const float angle = static_cast<float>(span.position + row) * frequencies[pair];
        cosines[at + a] = cosines[at + b] = std::cos(angle);
        sines[at + b] = std::sin(angle);
        sines[at + a] = -sines[at + b];
      }
    }
  }
  return {make_array(partners, {1, 1, 1, op.head_size}), make_array(cosines, {rows, op.head_size}),
          make_array(sines, {rows, op.head_size})};
}

// Of elements, their partners, cosines and sines.
Arrays turn(const Arrays& in) { return {in[0] * in[2] + in[1] * in[3]}; }
Arrays turn_to_halves(const Arrays& in) { return {mx::astype(turn(in)[0], mx::float16)}; }

// Of attention's result and its gates.
Arrays open_gates(const Arrays& in) { return {widen(in[0]) * mx::sigmoid(widen(in[1]))}; }

array prepare(Run& run, const Attention& op, const array& heads, const std::optional<Norm>& norm, mx::Dtype type) {
  Arrays& turns = run.turns[op.frequencies];
  if (turns.empty()) turns = make_turns(run.batch, op);
  const array x = norm ? normalize(heads, *norm) : heads;
  return run.apply(type == mx::float16 ? turn_to_halves : turn,
                   {x, mx::take_along_axis(x, turns[0], 3), turns[1], turns[2]})[0];
}

// seen_by(span, its first row) gives the keys and values up to the span's end.
template <class Seen>
array attend(Run& run, const Attention& op, const array& q, mx::Dtype type, const Seen& seen_by) {
  const Arrays parts = op.gated ? mx::split(by_heads(q, op.heads), 2, 3) : Arrays{by_heads(q, op.heads)};
  const array queries = prepare(run, op, parts[0], op.q_norm, type);
  const array mixed = run.join_spans(head_row_axis, [&](const Span& span, int first) {
    const KeysAndValues seen = seen_by(span, first);
    return mx::fast::scaled_dot_product_attention(cut(queries, head_row_axis, first, span.rows), seen.keys, seen.values,
                                                  1 / std::sqrt(static_cast<float>(op.head_size)),
                                                  span.rows > 1 ? "causal" : "");
  });
  return by_rows(op.gated ? run.apply(open_gates, {mixed, parts[1]})[0] : mixed);
}

PagePool& pool_of(const Run& run) { return page_of(run.batch.spans[0], 0).pool(); }

}  // namespace

void run(Run& run, const Attention& op) {
  PagePool& pool = pool_of(run);
  const array keys = prepare(run, op, by_heads(run.stored(op.k), op.kv_heads), op.k_norm, mx::float16);
  const array values = mx::astype(by_heads(run.stored(op.v), op.kv_heads), mx::float16);
  const KeysAndValues stored = pool.write(op, run.batch, {keys, values});
  run.states.insert(run.states.end(), {stored.keys, stored.values});
  run.set(op.out, attend(run, op, run.stored(op.q), run.operand, [&](const Span& span, int /*first*/) {
            return pool.read(op, span, span.position + span.rows);
          }));
}

// In F32 throughout, as gradients lie below the range of F16.
void run(Run& run, const AttentionBackward& op) {
  const Attention& forward = op.forward;
  const auto attention = [&](const Arrays& in) {
    const array keys = prepare(run, forward, by_heads(in[1], forward.kv_heads), forward.k_norm, mx::float32);
    const array values = by_heads(in[2], forward.kv_heads);
    return attend(run, forward, in[0], mx::float32, [&](const Span& span, int first) {
      KeysAndValues own{cut(keys, head_row_axis, first, span.rows), cut(values, head_row_axis, first, span.rows)};
      if (span.position == 0) return own;
      const KeysAndValues past = pool_of(run).read(forward, span, span.position);
      return KeysAndValues{mx::concatenate({past.keys, own.keys}, head_row_axis),
                           mx::concatenate({past.values, own.values}, head_row_axis)};
    });
  };
  differentiate(run, attention, {forward.q, forward.k, forward.v}, op.d_out, {op.d_q, op.d_k, op.d_v});
}

}  // namespace silt::mlx
