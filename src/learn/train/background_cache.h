// What is slow to compute for a model, kept under the cache folder. It holds nothing that was taught, and may be
// deleted.
#pragma once

#include <optional>

#include "formats/model_file.h"

namespace silt {

Path background_path(uint64_t fingerprint, uint64_t variant);

// Nothing if the file is missing or damaged.
std::optional<TensorMap> find_cached(const Path& path);

// A cache that cannot be written costs only time.
void try_to_cache(const Path& path, const TensorMap& tensors);

}  // namespace silt
