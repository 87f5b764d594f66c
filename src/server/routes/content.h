// The content of messages, in any API's spelling, as text and images for a prompt. A client sends its history again
// with every turn, so refusing a part of it would end the conversation: what the model cannot take becomes a note to
// it.
#pragma once

#include "server/routes/fields.h"
#include "server/routes/image_reader.h"

namespace silt {

// What becomes of one message's images.
struct Images {
  ImageReader* reader = nullptr;  // none where templates take no image: in the system's and the assistant's messages
  // The user has just sent them, and would believe that the model sees them, so one that it cannot take is refused.
  // Agents pass on a tool's image in or after its result, which does not count.
  bool are_new = false;
};

Images images_in(std::span<const Fields> messages, size_t index, ImageReader& reader);

// Each adds to the end of the message. Text starts a new line after other text.
void append_text(Message& to, std::string_view line);
void append_part(Message& to, Fields& part, Images images);
void append_content(Message& to, Fields& holder, std::string_view key, Images images);  // a text, or a list of parts
void append_image_list(Message& to, Fields& holder, Images images);                     // Ollama's "images"

// Where only text can go.
std::string read_content(Fields& holder, std::string_view key);

// A call's arguments as text, whether they came as text or not.
std::string read_arguments(Fields& call, std::string_view key);

std::string note_on_missing(std::string_view what);

}  // namespace silt
