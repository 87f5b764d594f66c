// Turns passages into facts, and decides what the model is to say for each.
#pragma once

#include "document/document.h"
#include "learn/common/model_runner.h"

namespace silt {

// With an id and an origin, and no reply or questions yet. A sentence keeps the one before only if it depends on it,
// so that it is otherwise the same fact wherever it stands.
std::vector<Fact> read_passages(ModelRunner& runner, std::span<const Passage> passages);

// As read_passages(), without a model, so every sentence keeps the one before.
Fact fact_of(const Passage& passage);

// What would be read as this fact.
Passage passage_of(const Fact& fact);

inline std::string fact_text(const Passage& passage) {
  return passage.question.empty() ? passage.text : passage.question + " " + passage.text;
}

// Why the fact cannot be taught to this model; empty if it can.
std::string too_long(const ModelRunner& runner, const Fact& fact);

// The sentence with the words of the model's version of it, if each change is one that the worked examples show, such
// as "my" to "your". Otherwise it stays as it was written, since any other change could alter the fact.
std::string in_second_person(std::string written, std::string_view said);

// A row's reply is its answer. A passage is its own reply, in the second person if it speaks of its writer.
void write_replies(ModelRunner& runner, std::span<Fact* const> facts);

// Where a sentence needs one that needs another, adds the chain's first sentence to its antecedent. A sentence that
// opens with the same word as such a one goes on with the chain.
void link_chains(std::span<const Passage> passages, std::span<Fact> facts);

}  // namespace silt
