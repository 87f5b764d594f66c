// The system prompt that a chat template supplies when a conversation has none.
#pragma once

#include "formats/model_file.h"

namespace silt {

// Empty if it supplies none, or if the template cannot be rendered.
std::string default_system_prompt(const ModelFile& file);

}  // namespace silt
