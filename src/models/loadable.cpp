#include "models/loadable.h"

#include "models/model.h"

namespace silt {

void check_loadable(const ModelFile& file) { const Model outline(file, nullptr); }

}  // namespace silt
