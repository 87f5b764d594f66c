// Which of the model's questions a fact keeps, and in what order.
#pragma once

#include "pocket/fact.h"

namespace silt {

// Whether a question has one of the fact's rare words, or consists mostly of its words, as "What is my name?" does.
bool is_about(std::string_view question, const Fact& fact);

// Keeps those that are about the fact, each once. The user's own come first, and then those that the model wrote most
// often.
void select_questions(Fact& fact);

// A general question must not ask for the fact, so it may have only one of its rare words.
void keep_unrelated(Fact& fact);

}  // namespace silt
