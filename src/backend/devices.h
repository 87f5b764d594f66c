// Opens a backend by the name that --device takes.
#pragma once

#include <memory>
#include <string_view>

#include "backend/backend.h"

namespace silt {

// Fails, with the cause, if it cannot be used: there is no falling back here.
std::unique_ptr<Backend> open_backend(std::string_view name, int threads);

}  // namespace silt
