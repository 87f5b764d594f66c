// A ragged batch, as in continuous batching: token rows from any number of sequences, with their state and the outputs
// that are wanted.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "graph/mrope.h"

namespace silt {

// An object's share of a memory budget, which is given back when the object is destroyed. Backends leave it alone.
using Charge = std::shared_ptr<void>;

// A page of the paged KV cache, or a recurrent state, in a backend's memory. Backends derive from this.
struct State {
  std::vector<int32_t> tokens;  // of a page, if the graph embeds n-grams; Backend::copy() leaves them to its caller
  Charge charge;

  virtual ~State() = default;
};

// Taught neurons in a backend's memory. Backends derive from this.
struct Neurons {
  int count = 0;
  Charge charge;

  virtual ~Neurons() = default;
};

struct NeuronRange {
  const Neurons* neurons = nullptr;
  int begin = 0;
  int end = 0;
};

// A pocket widens this many layers' MLPs, and a span has a range of neurons for each.
inline constexpr int pocket_layers = 2;
using NeuronRanges = std::array<NeuronRange, pocket_layers>;

// Consecutive tokens of one sequence. No two spans of a batch write the same state.
struct Span {
  int rows = 0;
  int position = 0;  // of the first row
  // The page table: pages[p / page_tokens] holds position p, for all p below position + rows. Unwritten positions hold
  // arbitrary bits.
  std::span<State* const> pages;
  const State* state_in = nullptr;  // the recurrent state before the first row; null means zeros
  State* state_out = nullptr;       // receives the state after the last row; may be state_in, or null to discard it
  NeuronRanges pocket;
  // For speculative decoding: receives the recurrent state after the first `rollback_rows` rows (at least one, not
  // all), so that rejected drafts can be rolled back. Only in spans that decode, and with
  // BackendTraits::supports_rollback.
  State* rollback_state = nullptr;
  int rollback_rows = 0;
  // The sequence's images, if the model has M-RoPE. No row of a decode batch is an image's.
  std::span<const ImageGrid> images;
  int prompt_rows = 0;  // of the whole prompt that this is a chunk of; 0 where that need not choose the kernels

  RopePosition rope_at(int index) const { return rope_position(images.data(), static_cast<int>(images.size()), index); }
};

// Consecutive rows that Embed takes from here instead of its table.
struct GivenRows {
  int first_row;
  std::span<const float> values;
};

struct TokenCount {
  int32_t token;
  int32_t count;  // 0 for a token that only has a bias
  float bias = 0;
};

// Sampling parameters for one row of logits. backend/sampling.h is the specification.
struct Sampling {
  static constexpr int max_alternatives = 32;

  float temperature = 0;  // 0 is greedy; ties go to the lowest id
  int top_k = 0;          // 0 keeps all
  float top_p = 1;
  float min_p = 0;
  float repeat_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  uint64_t seed = 0;                  // of this one sample
  std::span<const TokenCount> seen;   // the tokens that are penalised or biased, each once
  std::span<const uint32_t> allowed;  // token mask: bit t % 32 of word t / 32; empty allows all
  int alternatives = 0;               // how many top log-probabilities to report
};

struct TokenScore {
  int32_t token;
  float log_probability;  // under the plain softmax of the logits
};

struct Sampled {
  int32_t token = -1;                    // -1 if a logit is NaN or +infinity, or if nothing is allowed
  float log_probability = 0;             // these two only if alternatives were asked for
  std::vector<TokenScore> alternatives;  // most probable first; ties go to the lowest id
};

// A soft label for cross-entropy: p for the listed tokens (distinct, at most Sampling::max_alternatives), and `rest`
// for all others together. With q the softmax of the logits,
//   loss = -weight * (sum of p * log(q) + rest * log(q of all others))
struct Target {
  struct Entry {
    int32_t token;
    float probability;
  };

  std::span<const Entry> entries;
  float rest = 0;  // the probabilities and this sum to 1
  float weight = 1;
};

// The phase that a batch belongs to, which selects the kernels.
enum class Role : uint8_t {
  decode,   // a few rows a span. Batch-invariant: a row's result is bit-identical in any batch and chunking.
  prefill,  // any size. A backend without Interleaving may choose its kernels by the batch size.
};

struct Batch {
  Role role = Role::prefill;
  std::vector<Span> spans;          // their rows are concatenated
  std::vector<int32_t> tokens;      // by row; empty if the graph embeds none
  std::vector<int32_t> outputs;     // rows, ascending; may be empty
  std::vector<Sampling> sampling;   // by output, or empty
  std::vector<Target> targets;      // by output, if the graph has a loss
  std::vector<GivenRows> embedded;  // only in prefill batches
  int decode_spans = 0;             // a prefill batch's first spans that decode; see Backend::interleaving()

  int rows() const {
    int count = 0;
    for (const Span& span : spans) count += span.rows;
    return count;
  }
};

}  // namespace silt
