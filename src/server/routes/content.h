// The content of messages, in any API's spelling, as text for a prompt. A client sends its history again with every
// turn, so refusing a part of it would end the conversation: what the model cannot take becomes a note to it.
#pragma once

#include "server/routes/fields.h"

namespace silt {

enum class Images : uint8_t { noted, refused };

// Refused in what the user has just sent, as they would otherwise believe that the model sees it. Agents pass on a
// tool's image in or after its result, which does not count.
Images images_in(std::span<const Fields> messages, size_t index);

[[noreturn]] void refuse_image(Fields& holder, std::string_view key);

std::string read_part(Fields& part, Images images = Images::noted);

// A text, or a list of parts.
std::string read_content(Fields& holder, std::string_view key, Images images = Images::noted);

// A call's arguments as text, whether they came as text or not.
std::string read_arguments(Fields& call, std::string_view key);

std::string note_on_missing(std::string_view what);

void append_line(std::string& to, std::string_view line);

}  // namespace silt
