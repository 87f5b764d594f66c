// Attention, forward and backward.
#include "backend/mlx/attention.h"

#include <cmath>
#include <numeric>

namespace silt::mlx {
namespace {

struct KeysAndValues {
  array keys;
  array values;
};

array by_rows(const array& heads) {
  const int rows = heads.shape(token_axis);
  return mx::reshape(rows == 1 ? heads : mx::swapaxes(heads, 1, 2), {1, rows, -1});
}

// Each element's partner, and by row its cosine and the signed sine of its partner.
Arrays make_rope_tables(const Rope& rope, const std::vector<RopePosition>& positions) {
  const std::vector<float>& frequencies = matrix_of(rope.frequencies).values;
  const auto pairs = static_cast<int>(frequencies.size());
  const auto rows = static_cast<int>(positions.size());
  const int size = rope.head_size;
  std::vector<int32_t> partners(size);
  std::iota(partners.begin(), partners.end(), 0);
  std::vector<float> cosines(rows * size, 1);
  std::vector<float> sines(cosines.size());
  for (int pair = 0; pair < pairs; ++pair) {
    const int a = rope.pairs == RopePairs::halves ? pair : 2 * pair;
    const int b = rope.pairs == RopePairs::halves ? pair + pairs : a + 1;
    std::swap(partners[a], partners[b]);
    for (int row = 0; row < rows; ++row) {
      const float angle = static_cast<float>(rope.sections.position_for(pair, positions[row])) * frequencies[pair];
      cosines[row * size + a] = cosines[row * size + b] = std::cos(angle);
      sines[row * size + b] = std::sin(angle);
      sines[row * size + a] = -sines[row * size + b];
    }
  }
  return {make_array(partners, {1, 1, 1, size}), make_array(cosines, {rows, size}), make_array(sines, {rows, size})};
}

// The inputs are the elements, their partners, the cosines and the sines.
Arrays rotate(const Arrays& in) { return {in[0] * in[2] + in[1] * in[3]}; }
Arrays rotate_to_halves(const Arrays& in) { return {mx::astype(rotate(in)[0], mx::float16)}; }

array apply_rope(const Run& run, const array& heads, mx::Dtype type, const Arrays& rope_tables) {
  return run.apply(type == mx::float16 ? rotate_to_halves : rotate,
                   {heads, mx::take_along_axis(heads, rope_tables[0], 3), rope_tables[1], rope_tables[2]})[0];
}

array prepare(Run& run, const Attention& op, const array& heads, const std::optional<Norm>& norm, mx::Dtype type) {
  return Rope{op.frequencies, op.pairs, op.sections, op.head_size}(run, norm ? normalize(heads, *norm) : heads, type);
}

// For a span of one row, the positions that it sees.
array selected_positions(const Span& span, const array& blocks, int block_tokens) {
  const array chosen = mx::reshape(blocks, {-1, 1}) * block_tokens + mx::arange(block_tokens);
  const int end = span.position + 1;
  return mx::concatenate({mx::flatten(chosen), mx::arange(end - end % block_tokens, end)});
}

// The attention mask. A padding block, -1, marks a spare last column.
array selection_mask(const Span& span, const array& blocks, int block_tokens) {
  const int end = span.position + span.rows;
  const array chosen = mx::put_along_axis(mx::zeros({span.rows, end / block_tokens + 2}, mx::bool_),
                                          mx::reshape(blocks, {span.rows, -1}), array(true), 1);
  const array positions = mx::arange(end);
  const array block = mx::floor_divide(positions, array(block_tokens));
  const array causal = positions <= mx::reshape(mx::arange(span.position, end), {-1, 1});
  return causal && (mx::take(chosen, block, 1) || block >= whole_blocks(span, block_tokens));
}

array attend_span(const Run& run, const Attention& op, const Span& span, int first, const array& queries,
                  const KeysAndValues& seen) {
  const auto softmax = [&](const KeysAndValues& over, const char* mode, const std::optional<array>& mask) {
    return mx::fast::scaled_dot_product_attention(slice_axis(queries, token_axis, first, span.rows), over.keys,
                                                  over.values, 1 / std::sqrt(static_cast<float>(op.head_size)), mode,
                                                  mask);
  };
  if (!op.blocks || (span.position + span.rows) / op.block_tokens <= run.graph.width(op.blocks)) {
    return softmax(seen, span.rows > 1 ? "causal" : "", {});
  }
  const array blocks = mx::astype(slice_axis(run.stored(op.blocks), row_axis, first, span.rows), mx::int32);
  if (span.rows > 1) return softmax(seen, "", selection_mask(span, blocks, op.block_tokens));
  const array positions = selected_positions(span, blocks, op.block_tokens);
  return softmax({mx::take(seen.keys, positions, token_axis), mx::take(seen.values, positions, token_axis)}, "", {});
}

// seen_by(span, its first row) gives the keys and values up to the span's end. Returns the gates, if there are any, and
// the mixed values, both by heads.
template <class Seen>
Arrays attend(Run& run, const Attention& op, const array& q, mx::Dtype type, const Seen& seen_by) {
  const Arrays parts = op.gated ? mx::split(by_heads(q, op.heads), 2, 3) : Arrays{by_heads(q, op.heads)};
  const array queries = prepare(run, op, parts[0], op.q_norm, type);
  const array mixed = run.join_spans(token_axis, [&](const Span& span, int first) {
    return attend_span(run, op, span, first, queries, seen_by(span, first));
  });
  return op.gated ? Arrays{parts[1], mixed} : Arrays{mixed};
}

Plane key_plane(const Attention& op) { return {op.page_offset, 0, op.kv_heads, op.head_size}; }
Plane value_plane(const Attention& op) { return {op.page_offset, 1, op.kv_heads, op.head_size}; }

KeysAndValues cached(const Run& run, const Attention& op, const Span& span, int end) {
  PagePool& pool = pool_of(run.batch);
  return {pool.read(key_plane(op), span, 0, end), pool.read(value_plane(op), span, 0, end)};
}

}  // namespace

array by_heads(const array& x, int heads) {
  const int rows = x.shape(row_axis);
  if (rows == 1) return mx::reshape(x, {1, heads, 1, -1});
  return mx::swapaxes(mx::reshape(x, {1, rows, heads, -1}), 1, 2);
}

array whole_blocks(const Span& span, int block_tokens) {
  std::vector<int32_t> counts(span.rows);
  for (int row = 0; row < span.rows; ++row) counts[row] = (span.position + row + 1) / block_tokens;
  return make_array(counts, {span.rows, 1});
}

array Rope::operator()(Run& run, const array& heads, mx::Dtype type) const {
  Arrays& rope_tables = run.rope_tables[{frequencies, head_size}];
  if (rope_tables.empty()) {
    std::vector<RopePosition> positions;
    for (const Span& span : run.batch.spans) {
      for (int row = 0; row < span.rows; ++row) positions.push_back(span.rope_at(span.position + row));
    }
    rope_tables = make_rope_tables(*this, positions);
  }
  return apply_rope(run, heads, type, rope_tables);
}

array Rope::operator()(const Run& run, const array& heads, mx::Dtype type,
                       const std::vector<RopePosition>& positions) const {
  return apply_rope(run, heads, type, make_rope_tables(*this, positions));
}

void run(Run& run, const Attention& op) {
  PagePool& pool = pool_of(run.batch);
  const std::vector<int> places = token_slots(run.batch);
  const array keys = prepare(run, op, by_heads(run.stored(op.k), op.kv_heads), op.k_norm, mx::float16);
  run.states.push_back(pool.write(key_plane(op), places, keys));
  run.states.push_back(pool.write(value_plane(op), places, by_heads(run.stored(op.v), op.kv_heads)));
  const Arrays found = attend(run, op, run.stored(op.q), run.operand, [&](const Span& span, int /*first*/) {
    return cached(run, op, span, span.position + span.rows);
  });
  op.gated ? run.set_gated<sigmoid_gate>(op.out, found, by_rows) : run.set(op.out, by_rows(found[0]));
}

// In F32 throughout, as gradients lie below the range of F16.
void run(Run& run, const AttentionBackward& op) {
  const Attention& forward = op.forward;
  const auto attention = [&](const Arrays& in) {
    const array keys = prepare(run, forward, by_heads(in[1], forward.kv_heads), forward.k_norm, mx::float32);
    const array values = by_heads(in[2], forward.kv_heads);
    const Arrays found = attend(run, forward, in[0], mx::float32, [&](const Span& span, int first) {
      KeysAndValues own{slice_axis(keys, token_axis, first, span.rows),
                        slice_axis(values, token_axis, first, span.rows)};
      if (span.position == 0) return own;
      const KeysAndValues past = cached(run, forward, span, span.position);
      return KeysAndValues{mx::concatenate({past.keys, own.keys}, token_axis),
                           mx::concatenate({past.values, own.values}, token_axis)};
    });
    return by_rows(forward.gated ? run.apply(sigmoid_gate, found)[0] : found[0]);
  };
  differentiate(run, attention, {forward.q, forward.k, forward.v}, op.d_out, {op.d_q, op.d_k, op.d_v});
}

}  // namespace silt::mlx
