// Attention, forward and backward, and its indexer.
// A layer's part of a page is [keys, values][page_tokens][kv_heads][head_size].
#include <algorithm>

#include "backend/reference/run.h"
#include "graph/selection.h"
#include "tensor/half.h"

namespace silt::reference {
namespace {

// A direction of -1 is the inverse rotation.
template <class Kind>
Vector apply_rope(Vector x, const Kind& op, RopePairs pairs, RopePosition at, double direction = 1) {
  const auto frequencies = values_of(op.frequencies);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    const float angle = static_cast<float>(op.sections.position_for(static_cast<int>(i), at)) * frequencies[i];
    const double cosine = std::cos(double{angle});
    const double sine = direction * std::sin(double{angle});
    double& a = x[pairs == RopePairs::halves ? i : 2 * i];
    double& b = x[pairs == RopePairs::halves ? i + frequencies.size() : 2 * i + 1];
    std::tie(a, b) = std::pair(a * cosine - b * sine, b * cosine + a * sine);
  }
  return x;
}

void store(const Run& run, ConstRow from, Row to) {
  std::ranges::transform(from, to.begin(),
                         [&](double x) { return run.rounding.cache ? from_f16(to_f16(static_cast<float>(x))) : x; });
}

// One span's view of the op.
struct Heads {
  const Run& run;
  const Attention& op;
  const Span& span;
  int first;

  int position(int row) const { return span.position + row - first; }
  int kv_head(int head) const { return head / (op.heads / op.kv_heads); }
  double score_scale() const { return 1 / std::sqrt(static_cast<double>(op.head_size)); }

  Row head(Value value, int row, int index) const { return run.part(value, row, index * op.head_size, op.head_size); }
  Row query(Value q, int row, int index) const { return head(q, row, op.gated ? 2 * index : index); }
  Row gate(Value q, int row, int index) const { return head(q, row, 2 * index + 1); }

  Row cached(int plane, int at, int index) const {
    Vector& page = static_cast<StoredState*>(span.pages[at / page_tokens])->values;
    const int slot = (plane * page_tokens + at % page_tokens) * op.kv_heads + index;
    return Row(page).subspan(op.page_offset + int64_t{slot} * op.head_size, op.head_size);
  }
  Row key(int at, int index) const { return cached(0, at, index); }
  Row value(int at, int index) const { return cached(1, at, index); }

  Selection<double> selection(int row) const {
    if (!op.blocks) return Selection<double>(position(row));
    return {position(row), run.row(op.blocks, row).data(), run.graph.width(op.blocks), op.block_tokens};
  }

  Vector rotate(Vector x, int row, double direction) const {
    return apply_rope(std::move(x), op, op.pairs, span.rope_at(position(row)), direction);
  }

  Vector prepare(ConstRow x, const std::optional<Norm>& norm, int row) const {
    return rotate(norm ? normalize(x, *norm) : Vector(x.begin(), x.end()), row, 1);
  }

  void prepare_backward(ConstRow x, const std::optional<Norm>& norm, int row, Row gradient) const {
    const Vector rotated = rotate({gradient.begin(), gradient.end()}, row, -1);
    std::ranges::copy(norm ? normalize_backward(x, *norm, rotated) : rotated, gradient.begin());
  }

  Vector probabilities(ConstRow q, int row, int index) const {
    const auto seen = selection(row);
    Vector p(static_cast<size_t>(seen.size()));
    for (int i = 0; i < seen.size(); ++i) p[i] = dot(q, key(seen[i], kv_head(index))) * score_scale();
    const double largest = std::ranges::max(p);
    double total = 0;
    for (double& score : p) total += score = std::exp(score - largest);
    for (double& score : p) {
      score /= total;
      if (run.rounding.probabilities) score = from_bf16(to_bf16(static_cast<float>(score)));
    }
    return p;
  }

  void attend(int row, int index) const {
    const Vector p = probabilities(prepare(query(op.q, row, index), op.q_norm, row), row, index);
    const Row out = head(op.out, row, index);
    std::ranges::fill(out, 0);
    const auto seen = selection(row);
    for (int i = 0; i < seen.size(); ++i) add_scaled(out, p[i], value(seen[i], kv_head(index)));
    for (int i = 0; op.gated && i < op.head_size; ++i) out[i] *= sigmoid(gate(op.q, row, index)[i]);
  }

  // Adds to d_k the gradient of the cached keys, which are after norm and RoPE.
  void attend_backward(const AttentionBackward& backward, int row, int index) const {
    const Vector q = prepare(query(op.q, row, index), op.q_norm, row);
    const Vector p = probabilities(q, row, index);
    const Row out = head(op.out, row, index);
    const Row d_out = head(backward.d_out, row, index);
    Vector d_mix(d_out.begin(), d_out.end());
    for (int i = 0; op.gated && i < op.head_size; ++i) {
      const double open = sigmoid(gate(op.q, row, index)[i]);
      gate(backward.d_q, row, index)[i] = d_out[i] * out[i] * (1 - open);
      d_mix[i] *= open;
    }
    const double mean = dot(d_out, out);
    const Row d_q = query(backward.d_q, row, index);
    const auto seen = selection(row);
    for (int i = 0; i < seen.size(); ++i) {
      const int at = seen[i];
      const double d_score = p[i] * (dot(d_mix, value(at, kv_head(index))) - mean) * score_scale();
      add_scaled(d_q, d_score, key(at, kv_head(index)));
      if (at < span.position) continue;
      add_scaled(head(backward.d_k, first + at - span.position, kv_head(index)), d_score, q);
      add_scaled(head(backward.d_v, first + at - span.position, kv_head(index)), p[i], d_mix);
    }
    prepare_backward(query(op.q, row, index), op.q_norm, row, d_q);
  }
};

}  // namespace

void run(const Run& run, const Attention& op) {
  run.each_span([&](const Span& span, int first) {
    const Heads heads{run, op, span, first};
    for (int row = first; row < first + span.rows; ++row) {
      for (int index = 0; index < op.kv_heads; ++index) {
        store(run, heads.prepare(heads.head(op.k, row, index), op.k_norm, row), heads.key(heads.position(row), index));
        store(run, heads.head(op.v, row, index), heads.value(heads.position(row), index));
      }
    }
    run.pool.run(span.rows * op.heads,
                 [&](int task, int /*thread*/) { heads.attend(first + task / op.heads, task % op.heads); });
  });
}

void run(const Run& run, const SelectBlocks& op) {
  run.each_span([&](const Span& span, int first) {
    const auto cached = [&](int at, int slot) {
      Vector& page = static_cast<StoredState*>(span.pages[at / page_tokens])->values;
      return Row(page).subspan(op.page_offset + int64_t{slot} * op.head_size, op.head_size);
    };
    const auto raw_key = [&](int at) { return cached(at, at % page_tokens); };
    const auto block_key = [&](int at) { return cached(at, page_tokens + at % page_tokens / op.block_tokens); };
    for (int row = first, position = span.position; row < first + span.rows; ++row, ++position) {
      store(run, run.row(op.k, row), raw_key(position));
      if (const int start = position + 1 - op.block_tokens; (position + 1) % op.block_tokens == 0) {
        Vector mean(op.head_size);
        for (int at = start; at <= position; ++at) add_scaled(mean, 1.0 / op.block_tokens, raw_key(at));
        store(run, apply_rope(normalize(mean, op.k_norm), op, RopePairs::halves, span.rope_at(start)),
              block_key(start));
      }

      Vector scores((position + 1) / op.block_tokens);
      for (int head = 0; head < op.heads; ++head) {
        const Vector q = apply_rope(normalize(run.part(op.q, row, head * op.head_size, op.head_size), op.q_norm), op,
                                    RopePairs::halves, span.rope_at(position));
        for (int block = 0; block < std::ssize(scores); ++block) {
          scores[block] += std::max(0.0, dot(q, block_key(block * op.block_tokens)));
        }
      }
      std::vector<int> best = top_k_indices(scores, op.budget);
      std::ranges::sort(best);
      best.resize(op.budget, -1);
      std::ranges::copy(best, run.row(op.out, row).begin());
    }
  });
}

void run(const Run& run, const AttentionBackward& op) {
  for (const Value gradient : {op.d_q, op.d_k, op.d_v}) std::ranges::fill(run.all(gradient), 0);
  run.each_span([&](const Span& span, int first) {
    const Heads heads{run, op.forward, span, first};
    for (int row = first + span.rows; row-- > first;) {  // so that a key's gradient is complete when its row is done
      for (int index = 0; index < op.forward.heads; ++index) heads.attend_backward(op, row, index);
      for (int index = 0; index < op.forward.kv_heads; ++index) {
        heads.prepare_backward(heads.head(op.forward.k, row, index), op.forward.k_norm, row,
                               heads.head(op.d_k, row, index));
      }
    }
  });
}

}  // namespace silt::reference
