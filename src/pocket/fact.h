// What a model has been taught: facts, grouped by the subject whose neurons hold them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace silt {

struct Fact {
  std::string id;    // follows from the subject and the text
  std::string text;  // as it was taught
  std::string subject;
  std::string answer;                  // the words that show that it was recalled
  std::string reply;                   // what the model learns to say
  std::vector<std::string> questions;  // each names the subject; the first is the main one
  bool pinned = false;                 // it cannot be forgotten or replaced

  bool operator==(const Fact&) const = default;
};

std::string fact_id(std::string_view subject, std::string_view fact_text);

// Of two facts on one subject: whether one should replace the other.
bool answers_same_question(const Fact& a, const Fact& b);

// The questions after these are kept for the judge.
std::span<const std::string> lesson_questions(const Fact& fact);

// Every random choice for a subject follows from this, so its neurons depend on nothing else.
uint64_t lesson_seed(std::span<const Fact> facts);

inline constexpr int neurons_per_subject = 2;
inline constexpr size_t max_facts_per_subject = 24;

struct Subject {
  std::vector<Fact> facts;  // by id; never empty
  std::vector<float> key;   // [width]; before any other subject was taken into account
  std::vector<float> gate;  // these three are [neurons_per_subject, width]
  std::vector<float> up;
  std::vector<float> down;
  std::vector<std::string> rivals;  // the other subjects that the gate was moved away from

  const std::string& name() const { return facts.front().subject; }
  bool operator==(const Subject&) const = default;
};

}  // namespace silt
