// Whether silt can run a model, judged without its weights.
#pragma once

#include "formats/model_file.h"

namespace silt {

// Fails as loading would.
void check_loadable(const ModelFile& file);

}  // namespace silt
