// Finds the facts that a user means.
#pragma once

#include "pocket/fact.h"

namespace silt {

enum class MatchedBy : uint8_t { nothing, id, source, words };

struct Matches {
  std::vector<Fact> facts;
  MatchedBy by = MatchedBy::nothing;
};

// The first of these that any fact fits: its id or at least four characters of the id's start; a file or folder that
// it came from, which need not exist any more; all of the query's words, each anywhere in its text or heading.
Matches find_facts(std::span<const Fact> facts, std::string_view query);

}  // namespace silt
