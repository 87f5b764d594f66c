// Turns sentences and rows into facts. For a sentence, the model names the subject and writes the questions.
#pragma once

#include "learn/fact.h"
#include "learn/pupil.h"
#include "learn/teaching_input.h"

namespace silt {

struct Reading {
  Fact fact;            // its id and text are always set
  std::string problem;  // why it cannot be taught, or empty
};

// Each reading depends on its own sentence alone.
std::vector<Reading> read_sentences(Pupil& pupil, std::span<const std::string> sentences);
Reading read_row(const Pupil& pupil, const FactRow& row);

// Puts a user's question among the fact's first ones, if it names the subject and is not too long.
void add_question(const Pupil& pupil, Fact& fact, const std::string& question);

}  // namespace silt
