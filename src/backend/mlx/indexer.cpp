// The indexer of sparse attention. One plane holds each row's k, and another each block's key, at its last row.
#include "backend/mlx/attention.h"

namespace silt::mlx {
namespace {

Plane row_plane(const SelectBlocks& op) { return {op.page_offset, 0, 1, op.head_size}; }
Plane block_plane(const SelectBlocks& op) { return {op.page_offset, 1, 1, op.head_size}; }
Rope rope_of(const SelectBlocks& op) { return {op.frequencies, RopePairs::halves, op.sections, op.head_size}; }

// Of the blocks that the batch completes.
void write_block_keys(Run& run, const SelectBlocks& op) {
  PagePool& pool = pool_of(run.batch);
  const int tokens = op.block_tokens;
  std::vector<RopePosition> starts;
  std::vector<int> places;
  Arrays rows;
  for (const Span& span : run.batch.spans) {
    const int begin = span.position / tokens * tokens;
    const int end = (span.position + span.rows) / tokens * tokens;
    if (begin < end) rows.push_back(pool.read(row_plane(op), span, begin, end));
    for (int start = begin; start < end; start += tokens) {
      starts.push_back(span.rope_at(start));
      places.push_back(token_slot(span, start + tokens - 1));
    }
  }
  if (starts.empty()) return;
  const array means =
      mx::mean(mx::reshape(widen(mx::concatenate(rows, token_axis)), {1, 1, -1, tokens, op.head_size}), 3);
  run.states.push_back(
      pool.write(block_plane(op), places, rope_of(op)(run, normalize(means, op.k_norm), mx::float16, starts)));
}

// [rows, budget]. A block that a row does not see yet has a score below all others.
array select(const Run& run, const SelectBlocks& op, const Span& span, const array& queries) {
  const int tokens = op.block_tokens;
  const int count = (span.position + span.rows) / tokens;
  const array whole = whole_blocks(span, tokens);
  array best = mx::arange(op.budget);
  if (count > op.budget) {
    const array keys = mx::slice(pool_of(run.batch).read(block_plane(op), span, 0, count * tokens),
                                 {0, 0, tokens - 1, 0}, {1, 1, count * tokens, op.head_size}, {1, 1, tokens, 1});
    const array scores = mx::sum(mx::maximum(mx::matmul(queries, mx::swapaxes(keys, 2, 3)), array(0.0F)), {0, 1});
    const array ranked = top_k_indices(mx::where(mx::arange(count) < whole, scores, array(-1.0F)), op.budget);
    best = mx::sort(mx::astype(ranked, mx::int32), 1);
  }
  return mx::where(best < whole, best, array(-1));
}

}  // namespace

void run(Run& run, const SelectBlocks& op) {
  run.states.push_back(pool_of(run.batch).write(row_plane(op), token_slots(run.batch), by_heads(run.stored(op.k), 1)));
  write_block_keys(run, op);
  const array queries = rope_of(op)(run, normalize(by_heads(run.stored(op.q), op.heads), op.q_norm), mx::float32);
  const array chosen = run.join_spans(0, [&](const Span& span, int first) {
    return select(run, op, span, slice_axis(queries, token_axis, first, span.rows));
  });
  run.set(op.out, mx::expand_dims(chosen, 0));
}

}  // namespace silt::mlx
