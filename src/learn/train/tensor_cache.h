// Files of tensors that are slow to compute. They lie under the cache folder, and may be deleted.
#pragma once

#include <optional>

#include "formats/model_file.h"

namespace silt {

// Nothing if the file is missing or damaged, or was written with another key.
std::optional<TensorMap> find_cached(const Path& path, uint64_t key = 0);

// A cache that cannot be written costs only time.
void try_to_cache(const Path& path, const TensorMap& tensors, uint64_t key = 0);

}  // namespace silt
