// Facts and passages as lines of text.
#pragma once

#include "learn/estimate.h"
#include "learn/learner.h"

namespace silt {

std::string fact_line(std::string_view state, const Fact& fact);
void print_listed(const Fact& fact, bool is_waiting);  // with where and when it came from
void print_outcome(const LessonOutcome& outcome, const Document& document);
void print_plan(const Document& document, const LessonEstimate& estimate, std::string_view device);

}  // namespace silt
