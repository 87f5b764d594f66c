// What a model has been taught: facts, in groups that share their neurons.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "backend/batch.h"

namespace silt {

struct Origin {
  std::string source;  // a file's absolute path, or a client's name for a text; empty if it was typed
  int line = 0;

  bool operator==(const Origin&) const = default;
};

// A passage of prose, or a row with a question and its answer.
struct Fact {
  std::string id;       // follows from the next six fields
  std::string text;     // as it was taught; of a row, its question and its answer
  std::string heading;  // above it
  std::string before;   // the sentence before it, if it cannot be understood without that
  std::string subject;  // of a row, if the question names it
  std::string question;
  std::string answer;
  std::string reply;                   // what the model learns to say
  std::vector<std::string> asked;      // questions that the user gave with it
  std::vector<std::string> questions;  // all that it is trained and judged on, the likeliest first
  std::vector<std::string> unrelated;  // general questions that have one of its words, and that it must not answer
  std::vector<Origin> origins;
  std::string date;     // when it was first taught, as 2026-12-31
  bool pinned = false;  // it cannot be forgotten or replaced

  int neurons() const { return subject.empty() ? 4 : 2; }  // of its group
  bool is_row() const { return !question.empty(); }
  const std::string& expected() const { return answer.empty() ? reply : answer; }  // in a right reply
  bool operator==(const Fact&) const = default;
};

std::string fact_id(const Fact& fact);

// SwiGLU neurons of one layer. Each part is [neurons, width], and a row of `down` is what its neuron adds.
struct NeuronRows {
  std::vector<float> gate;
  std::vector<float> up;
  std::vector<float> down;

  void append(const NeuronRows& more);
  bool operator==(const NeuronRows&) const = default;
};

// The slots of a pocket's two layers.
inline constexpr int router_slot = 0;
inline constexpr int value_slot = 1;

// With w for a router's weights, in logits, and b for a direction that scores 1, its two neurons have the up rows w and
// w - b. Their gates are this many times those. A sharper gate would overflow F16 on the tokens that it refuses.
inline constexpr float router_sharpness = 24;

struct Group {
  std::vector<Fact> facts;  // by id; never empty
  std::array<NeuronRows, pocket_layers> neurons;
  // The mean direction of its questions, by which similar groups are found. A group from a pocket of version 1 has
  // none, and its neurons stay as they are until it loses a fact.
  std::vector<float> centroid;
  std::vector<std::string> rivals;  // the groups whose questions its router was trained to refuse

  bool is_frozen() const { return centroid.empty(); }
  bool operator==(const Group&) const = default;
};

// Every random choice for a group follows from this, so its neurons depend on nothing else.
uint64_t group_seed(std::span<const Fact> facts);
std::string group_name(std::span<const Fact> facts);

}  // namespace silt
