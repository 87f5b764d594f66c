// Guesses what a mistyped word was meant to be.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace silt {

// The nearest by edit distance, in which a swap of neighbours counts once and letter case not at all. It may be one
// slip away, or two for a word of six letters or more.
std::optional<std::string> closest_word(std::string_view typed, std::span<const std::string> known);

// "; did you mean X?", or nothing. A word of which `typed` is the only beginning also counts.
std::string suggestion(std::string_view typed, std::span<const std::string> known);

}  // namespace silt
