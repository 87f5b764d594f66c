// A conversation in a file, for a chat's /save and /load.
#pragma once

#include "base/file.h"
#include "generate/image_processor.h"

namespace silt {

// Markdown for reading if the name ends in .md or .txt. Otherwise JSON: {"messages": [...]}, as OpenAI's API takes
// them.
void save_transcript(const Path& path, const std::vector<Message>& messages);

// Reads that JSON, or a bare list of messages.
std::vector<Message> load_transcript(const Path& path, ImageProcessor& images);

}  // namespace silt
