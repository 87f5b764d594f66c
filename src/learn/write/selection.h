// Which of the model's questions a fact keeps, and in what order.
#pragma once

#include <set>

#include "pocket/fact.h"

namespace silt {

// Whether a question has one of the fact's rare words, or consists mostly of its words.
bool is_about(std::string_view question, const Fact& fact);

// The user's own questions come first, and then those that the model wrote most often. Those that name too little of
// the fact would open its router for anything, unless they ask for one of its phrases, as the `answered` do.
void keep_specific(Fact& fact, const std::set<std::string>& answered);

// A general question must not ask for the fact, so it may have only one of its rare words.
void keep_unrelated(Fact& fact);

}  // namespace silt
