// The model that a command uses when it names none, and how to tell a model's name from other text.
#pragma once

#include <optional>
#include <string>

namespace silt {

// SILT_MODEL, or what `silt default` has stored.
std::optional<std::string> default_model();

// Whether an argument is meant as a model, even if it is mistyped, rather than as a prompt, a document or a search.
bool is_meant_as_model(const std::string& argument);

}  // namespace silt
