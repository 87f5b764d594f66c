// The values of JSON Schema's `format` that are enforced.
#pragma once

#include <string>
#include <string_view>

namespace silt {

// The pattern of a format's strings. It is empty for a format that is only an annotation.
std::string format_pattern(std::string_view format);

}  // namespace silt
