// Brings the entries of an older pocket file to the present format.
#pragma once

#include "formats/safetensors.h"

namespace silt {

// Each subject of version 1 becomes a frozen group with the very same neurons, so every reply stays as it was.
// Throws what nlohmann::json throws for a damaged list of facts.
void migrate_from_version_1(Safetensors& file);

}  // namespace silt
