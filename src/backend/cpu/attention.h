// What attention's forward and backward passes share: the KV cache's layout, and QK norm and RoPE of a head.
#pragma once

#include <cmath>

#include "backend/cpu/run.h"
#include "graph/selection.h"

namespace silt::cpu {

inline constexpr int max_head_size = 256;

// RoPE at one position.
class Rope {
 public:
  Rope(const Attention& op, RopePosition at);

  // A direction of -1 is the inverse rotation.
  void apply(float* head, float direction = 1) const;

 private:
  int pairs_;
  bool adjacent_;
  std::array<float, max_head_size / 2> cosines_;
  std::array<float, max_head_size / 2> sines_;
};

// For each KV head, a layer's part of a page holds the keys as F16 panels [page_tokens / width][head_size][width], and
// then the values [page_tokens][head_size]. In Q8_0 each of the two has int8 codes in that order, and then the F16
// scales [head_size / 32][page_tokens].
struct Heads {
  const Run& run;
  const Attention& op;

  int group() const { return op.heads / op.kv_heads; }
  float score_scale() const { return 1 / std::sqrt(static_cast<float>(op.head_size)); }
  int position(int span, int row) const { return run.batch.spans[span].position + row - run.first_rows[span]; }

  float* head(Value value, int row, int index) const { return run.row(value, row) + index * op.head_size; }
  float* query(Value q, int row, int index) const { return head(q, row, op.gated ? 2 * index : index); }
  float* gate(Value q, int row, int index) const { return head(q, row, 2 * index + 1); }

  // Of an F16 cache. The elements of a key are a panel's width apart.
  uint16_t* key(const Span& span, int at, int kv_head) const {
    const int within = at % run.kernels.panel_width();
    return plane(span, at, 2 * kv_head) + (at % page_tokens - within) * op.head_size + within;
  }
  uint16_t* value(const Span& span, int at, int kv_head) const {
    return plane(span, at, 2 * kv_head + 1) + at % page_tokens * op.head_size;
  }
  uint16_t* plane(const Span& span, int at, int index) const {
    const size_t words = byte_count(run.kv_type, op.page_offset + index * page_tokens * op.head_size) / 2;
    return elements_of<uint16_t>(span.pages[at / page_tokens]) + words;
  }

  // These are in kv_cache.cpp, and take either type of cache. The last two return the page that holds `at` in the F16
  // layout, for which they may use `buffer`.
  void append(const Span& span, int at, int kv_head, const float* new_key, const float* new_value) const;
  const uint16_t* page_keys(const Span& span, int at, int kv_head, uint16_t* buffer) const;
  const uint16_t* page_values(const Span& span, int at, int kv_head, uint16_t* buffer) const;

  Selection<float> selection(int position, int row) const {
    if (!op.blocks) return Selection<float>(position);
    return {position, run.row(op.blocks, row), run.width(op.blocks), op.block_tokens};
  }

  // Up to page_tokens of the selected positions, laid out as in a page. These are in indexer.cpp.
  void gather_keys(const Span& span, const Selection<float>& seen, int first, int kv_head, uint16_t* keys) const;
  void gather_values(const Span& span, const Selection<float>& seen, int first, int kv_head, uint16_t* values) const;

  void prepare(const float* x, const std::optional<Norm>& norm, const Rope& rope, float* out) const {
    if (norm) {
      run.normalize(x, *norm, out, op.head_size);
    } else {
      std::copy_n(x, op.head_size, out);
    }
    rope.apply(out);
  }
};

}  // namespace silt::cpu
