#include "engine/ngram_lookup.h"

#include <algorithm>
#include <bit>

namespace silt {

int NgramLookup::length_bucket(int length) {
  return std::bit_width(static_cast<unsigned>(std::min(length, max_match))) - 2;
}

// A longest match that continues stays the longest, so only a mismatch costs a search.
void NgramLookup::advance(std::span<const int32_t> tokens) {
  if (length_ < min_match) return search(tokens);
  const bool accepted = tokens[next_] == tokens.back();
  update_acceptance(acceptances_[length_bucket(length_)], accepted);
  if (!accepted) return search(tokens);
  ++length_;
  ++next_;
}

void NgramLookup::search(std::span<const int32_t> tokens) {
  constexpr int max_distance = 65'536;  // bounds the time for a token
  const int last = static_cast<int>(tokens.size()) - 1;
  length_ = 0;
  for (int end = last - 1; end >= std::max(0, last - max_distance); --end) {
    if (tokens[end] != tokens[last]) continue;
    int length = 1;
    while (length < max_match && length <= end && tokens[end - length] == tokens[last - length]) ++length;
    if (length <= length_) continue;
    length_ = length;
    next_ = end + 1;
    if (length == max_match) return;
  }
}

// A match that reaches the end of the text repeats periodically.
int32_t NgramLookup::propose(std::span<const int32_t> tokens, int ahead) const {
  return tokens[next_ + ahead % (static_cast<int>(tokens.size()) - next_)];
}

}  // namespace silt
