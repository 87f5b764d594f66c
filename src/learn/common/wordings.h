// Data augmentation for questions: other ways in which people type them, and near misses that must be refused.
// Rare words, by the corpus's counts, stand in for what a text is about, so no language is treated specially.
#pragma once

#include "base/random.h"
#include "learn/common/corpus.h"
#include "pocket/fact.h"

namespace silt {

// How much a question has of a fact's rare words, in nats. Words of its heading and antecedent count half.
float specificity(std::string_view question, const Fact& fact);

// Whether they have a word in common that at most one in `one_in` of the corpus's questions has.
bool shares_rare_word(std::string_view a, std::string_view b, float one_in = 150);
inline constexpr float as_rare_as_a_name = 2000;

// A name or another run of rare words of the text.
std::string key_phrase(std::string_view whole, Random& random);

// The first run of two or three rare words with capitals; empty if it has none.
std::string first_full_name(std::string_view whole);

// A word of the text that is neither common nor a name or a number; empty if it has none.
std::string content_word(std::string_view whole, Random& random);

// At random: a word dropped, a typing slip, lower case.
std::string noised(std::string question, Random& random);
std::string with_slip(std::string words, Random& random);

// With each of the fact's names in a random form: whole, its first word or its last.
std::string with_other_name(std::string question, const Fact& fact, Random& random);

// The opening of one of the fact's questions, and then some of the fact's own words: of a list, mostly its title's.
std::string keyword_question(const Fact& fact, Random& random);

// A cloze: any question's opening, and then the words around a phrase of the fact that is left out.
std::string cloze_question(const Fact& fact, Random& random);

// Those of the corpus's common questions about a name that the facts, to judge by their words and their questions'
// words, do not answer.
std::vector<const Frame*> other_relations(std::span<const Fact> facts);

// One of the corpus's questions, on another matter than the fact's, with this name in it.
std::string spliced_question(const Fact& fact, std::string_view name, Random& random);

// With some of the rare words that it shares with `source` replaced; empty if it has none.
std::string swapped_question(const std::string& question, std::string_view source, Random& random);

// The same with all the names and numbers that it shares.
std::string question_on_strangers(const std::string& question, std::string_view source, Random& random);

// Another name that is easily mistaken for this one.
std::string near_miss(std::string name, Random& random);

}  // namespace silt
