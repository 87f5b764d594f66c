// Finds the files that go with a GGUF. Its mmproj lies beside it, at the top of its hub repository, or in its Ollama
// manifest, which may also name a draft model.
#pragma once

#include "formats/model_file.h"

namespace silt {

// As open_model_file(). A `projector` that is given must fit.
ModelFile open_with_companions(const Path& path, const std::optional<Path>& projector = {});

// For ModelFile::draft.
std::shared_ptr<const ModelFile> open_draft(const Path& path, std::optional<Type> quantize);

}  // namespace silt
