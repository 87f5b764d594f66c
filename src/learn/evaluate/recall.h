// Asks a model questions as a user would: each in a new conversation, with the published pocket.
#pragma once

#include "generate/assistant.h"
#include "learn/common/progress.h"
#include "pocket/fact.h"

namespace silt {

struct Question {
  std::string text;
  int answer_tokens = 0;  // reasoning does not count towards them
};

struct Answer {
  std::string text;
  bool still_thinking = false;  // it reasoned for thousands of tokens, so there is no text
};

// Greedy, and without thinking if the template can turn it off.
std::vector<Answer> ask(Assistant& assistant, std::span<const Question> questions, const Progress& progress);

// The facts whose main question does not bring their answer.
std::vector<Fact> unrecalled_facts(Assistant& assistant, std::span<const Fact> facts, const Progress& progress);

}  // namespace silt
