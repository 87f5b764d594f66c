// Named pockets: one base model, and a pocket for each person or team. They lie in the data folder, as
// pockets/named/NAME/FINGERPRINT.safetensors, so one name serves every model.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "models/model.h"

namespace silt {

inline constexpr std::string_view pocket_name_rule = "1 to 64 letters, digits, - and _";

// The name in lower case, or nothing if it breaks the rule.
std::optional<std::string> pocket_name(std::string_view given);

struct ModelAndPocket {
  std::string model;
  std::optional<std::string> pocket;  // in lower case
};

// MODEL@NAME. If what follows the last @ is no pocket's name, all of it is the model's.
ModelAndPocket split_pocket_name(std::string_view given);

// The name is one that pocket_name() returned. The file need not exist.
Path named_pocket_path(const Model& model, const std::string& name);

// For --pocket. A name, unless a file has that path; anything else, such as ./alice or a.safetensors, is a path.
Path given_pocket_path(const Model& model, const std::string& given);

// Sorted. Those of any model, and those that have a file for these weights.
std::vector<std::string> pocket_names();
std::vector<std::string> pocket_names(uint64_t fingerprint);

// One file for each set of weights that has named pockets.
std::vector<Path> named_pocket_samples();

// Whether any model has a pocket of that name.
bool is_known_pocket(const std::string& name);

// The name of the pocket at this path, if it is a named one.
std::optional<std::string> name_of_pocket(const Path& path);

}  // namespace silt
