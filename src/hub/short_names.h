// Other ways to write a hub name: a short name such as smollm2:360m, and an address that was copied from the hub's
// site.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace silt {

// As org/name or org/name:FILE; nothing for any other text. Fails for an address of the hub that is no model's, or
// that names another branch than main.
std::optional<std::string> expand_name(std::string_view given);

std::vector<std::string> short_names();

}  // namespace silt
