// Which files of a folder are a model's own. Anything else there is a user's, and is neither copied nor deleted.
#pragma once

#include <string_view>

namespace silt {

// The tokenizer, templates, settings and licence, but not config.json or the weights.
bool is_side_file(std::string_view name);

}  // namespace silt
