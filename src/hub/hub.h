// Finds the model that a name means, downloading it into the Hugging Face cache if need be.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "base/file.h"

namespace silt {

using DownloadProgress = std::function<void(std::string_view file, uint64_t done, uint64_t total)>;

// `name` is a path that exists, org/name, or org/name:QUANT. Returns what open_model_file() takes. A cached model
// needs no network.
Path locate_model(std::string_view name, const DownloadProgress& progress);

// The same for a hub name, but asks the hub for its newest revision first.
Path pull_model(std::string_view name, const DownloadProgress& progress);

}  // namespace silt
