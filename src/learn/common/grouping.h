// Which facts share their neurons. The groups are a function of the set of facts.
#pragma once

#include "pocket/fact.h"

namespace silt {

inline constexpr size_t max_rows_on_subject = 24;

// Rows on one subject form a group, whose value lets the question choose among them. Alternatives form one too, and
// are said together, since no question could tell them apart; so does a sentence with its antecedent, if they share a
// rare word. Any other fact stands alone.
// The facts of a group are in the order of their ids.
std::vector<std::vector<const Fact*>> plan_groups(std::vector<const Fact*> facts);

// Two answers to one question: rows that ask the same, or sentences that open alike and differ in one short phrase,
// as in "My son is allergic to peanuts" and "My son is also allergic to shellfish".
bool are_alternatives(const Fact& a, const Fact& b);

// A few of the model's questions are held out for the judge. These are the rest, and those.
std::vector<std::string_view> lesson_questions(const Fact& fact);
std::vector<std::string_view> held_out_questions(const Fact& fact);
bool is_held_out(size_t written);  // by its place among the model's

// What is said when one of the group's facts is asked for.
std::string reply_within(std::span<const Fact> group, const Fact& fact);

}  // namespace silt
