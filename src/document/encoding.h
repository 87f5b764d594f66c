// From a file's bytes to text, and the differences between texts that nobody can see.
#pragma once

#include <string>
#include <string_view>

#include "document/outline.h"

namespace silt::document {

// UTF-8, or UTF-16 with a byte order mark, as UTF-8 with \n for line ends. `outline` names the file in an error.
std::string decode_text(std::string_view bytes, const Outline& outline);

// In Unicode's NFC, with \n for line ends and spaces for no-break spaces, and without control characters, colour
// codes, soft hyphens and zero-width spaces.
std::string normalise(std::string_view content);

// Trimmed, with one space for each run of white space.
std::string collapse_spaces(std::string_view content);

}  // namespace silt::document
