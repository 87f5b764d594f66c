// Turns sentences and rows into facts. The model names a sentence's subject, writes questions and rewords them.
#pragma once

#include "learn/fact.h"
#include "learn/pupil.h"
#include "learn/teaching_input.h"

namespace silt {

struct Reading {
  Fact fact;            // its id and text are always set
  std::string problem;  // why it cannot be taught, or empty
};

// Each reading depends on its own sentence or row alone.
std::vector<Reading> read_sentences(Pupil& pupil, std::span<const std::string> sentences);
std::vector<Reading> read_rows(Pupil& pupil, std::span<const FactRow> rows);

// Puts a user's question among the fact's first ones, if it names the subject and is not too long.
void add_question(const Pupil& pupil, Fact& fact, const std::string& question);

}  // namespace silt
