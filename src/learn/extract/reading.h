// Turns sentences and rows into facts. The model names a sentence's subject, writes questions and rewords them.
#pragma once

#include "learn/common/model_runner.h"
#include "learn/extract/teaching_input.h"
#include "pocket/fact.h"

namespace silt {

struct Reading {
  Fact fact;            // its id and text are always set
  std::string problem;  // why it cannot be taught, or empty
};

// Each reading depends on its own sentence or row alone.
std::vector<Reading> read_sentences(ModelRunner& runner, std::span<const std::string> sentences);
std::vector<Reading> read_rows(ModelRunner& runner, std::span<const FactRow> rows);

// A small model's likeliest question may be about something else, such as the occupation of one who "lives in Lisbon".
// If it has no word of the sentence but the subject's, a question in the sentence's own words goes before it, provided
// that more of the samples begin as that one does. Else "Is my car green?" would displace "What color is my car?".
void lead_with_a_grounded_question(Fact& fact);

// Puts a user's question among the fact's first ones, if it names the subject and is not too long.
void add_question(const ModelRunner& runner, Fact& fact, const std::string& question);

}  // namespace silt
