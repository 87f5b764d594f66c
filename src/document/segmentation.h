// Sentence boundary detection for any language, from the shapes of words. A wrong break can make a false statement and
// a missing one only makes a longer passage, so a doubtful full stop is no break.
#pragma once

#include <string_view>
#include <vector>

namespace silt::document {

// Views of `prose`, trimmed, that together hold all but its white space.
std::vector<std::string_view> find_sentences(std::string_view prose);

// The same for parts of at most `limit` bytes, cut at the strongest clause boundaries.
std::vector<std::string_view> split_at_clauses(std::string_view sentence, size_t limit);

// As "Dr." or "U.K." is.
bool ends_with_abbreviation(std::string_view words);

}  // namespace silt::document
