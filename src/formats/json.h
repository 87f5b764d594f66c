// JSON from files and servers, read within limits.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "base/file.h"
#include "formats/metadata.h"

namespace silt {

// Fails, naming `source`, if the text nests more than 64 deep.
void check_json_depth(std::string_view json, std::string_view source);

// Fails, naming `source`, for invalid text, deep nesting, or anything but an object at the top.
nlohmann::json parse_json_object(std::string_view json, std::string_view source);

// Adds the keys of a JSON file to `metadata`, each after `prefix`.
void read_json_metadata(const Path& path, const std::string& prefix, Metadata& metadata);

}  // namespace silt
