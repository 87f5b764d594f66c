// Finds the model that a name means, downloading it into the Hugging Face cache if need be.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "base/file.h"
#include "hub/selection.h"

namespace silt {

using DownloadProgress = std::function<void(std::string_view file, uint64_t done, uint64_t total)>;

// `name` is a path that exists, org/name, org/name:QUANT, or a model of Ollama's. Returns what open_model_file() takes.
// A cached model needs no network.
Path locate_model(std::string_view name, const DownloadProgress& progress);

// The same for a hub name, but asks the hub for its newest revision first.
Path pull_model(std::string_view name, const DownloadProgress& progress);

// Nothing unless the cache has all of it.
std::optional<Path> find_cached(const HubName& name);

}  // namespace silt
