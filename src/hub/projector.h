// Finds the mmproj that belongs to a GGUF: beside it, at the top of its hub repository, or in its Ollama manifest.
#pragma once

#include "formats/model_file.h"

namespace silt {

// As open_model_file(). A `projector` that is given must fit.
ModelFile open_with_projector(const Path& path, const std::optional<Path>& projector = {});

}  // namespace silt
