// Takes facts out of an export's own file.
#pragma once

#include <functional>

#include "pocket/pocket_file.h"

namespace silt {

// Replaces the export atomically with one that has the same fingerprint. `change` gets the path of a pocket file that
// does not exist yet, and so stands for the export's facts, and writes there what is to stay.
void rewrite_export(const Model& model, const std::function<void(const Path& pocket)>& change,
                    const std::function<void(std::string_view phase, int at, int of)>& progress);

}  // namespace silt
