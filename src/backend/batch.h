// What a program runs on: rows from any number of sequences, with their state and what is wanted of them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace silt {

// A page of keys and values, or a recurrent state, in a backend's memory. Backends derive from this.
struct State {
  std::vector<int32_t> tokens;  // of a page, if the graph embeds n-grams; Backend::copy() leaves them to its caller

  virtual ~State() = default;
};

// Taught neurons in a backend's memory. Backends derive from this.
struct Neurons {
  int count = 0;

  virtual ~Neurons() = default;
};

struct NeuronRange {
  const Neurons* neurons = nullptr;
  int begin = 0;
  int end = 0;
};

// Consecutive tokens of one sequence. No two spans of a batch write the same state.
struct Span {
  int rows = 0;
  int position = 0;  // of the first row
  // pages[p / page_tokens] holds position p, for all p below position + rows. Positions that nothing has written
  // hold arbitrary bits.
  std::span<State* const> pages;
  const State* state_in = nullptr;  // the recurrent state before the first row; none is all zeros
  State* state_out = nullptr;       // where it goes after the last; may be state_in, or none to drop it
  NeuronRange pocket;
  // For taking drafts back: a third state, which gets the recurrent state after the first `rollback_rows` rows (at
  // least one, not all). Only in decode batches, and only if BackendTraits::supports_rollback.
  State* rollback_state = nullptr;
  int rollback_rows = 0;
};

struct TokenCount {
  int32_t token;
  int32_t count;
};

// How to pick a token from a row of logits. backend/sampling.h is the specification.
struct Sampling {
  static constexpr int max_alternatives = 32;

  float temperature = 0;  // 0 picks the largest logit, and the lowest id among equals
  int top_k = 0;          // 0 keeps all
  float top_p = 1;
  float min_p = 0;
  float repeat_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  uint64_t seed = 0;                  // of this one draw
  std::span<const TokenCount> seen;   // the tokens that are penalised, each once
  std::span<const uint32_t> allowed;  // bit t % 32 of word t / 32; empty allows all
  int alternatives = 0;               // how many of the likeliest tokens to report
};

struct TokenScore {
  int32_t token;
  float log_probability;  // under the plain softmax of the logits
};

struct Sampled {
  int32_t token = -1;                    // -1 if a logit is NaN or +infinity, or if nothing is allowed
  float log_probability = 0;             // these two only if alternatives were asked for
  std::vector<TokenScore> alternatives;  // likeliest first, and the lowest id among equals
};

// The distribution that an output row should have: p for the listed tokens (distinct, at most
// Sampling::max_alternatives), and `rest` for all others together. With q the softmax of the logits,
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

enum class Role : uint8_t {
  decode,   // a few rows a span. A row's bits never depend on the other rows, or on how a sequence is cut into spans.
  prefill,  // any size. The same holds on the CPU; a GPU may choose its kernels by the size of the whole batch.
};

struct Batch {
  Role role = Role::prefill;
  std::vector<Span> spans;         // their rows follow each other
  std::vector<int32_t> tokens;     // by row; empty if the graph embeds none
  std::vector<int32_t> outputs;    // rows, ascending; may be empty
  std::vector<Sampling> sampling;  // by output, or empty
  std::vector<Target> targets;     // by output, if the graph has a loss

  int rows() const {
    int count = 0;
    for (const Span& span : spans) count += span.rows;
    return count;
  }
};

}  // namespace silt
