// Checks that a model on the hub can be loaded, from its settings and its files' headers, before its weights are
// fetched.
#pragma once

#include "hub/remote.h"

namespace silt {

// Both fail as loading would. They check nothing if the server cannot send parts of files.
void preview_gguf(const HubRevision& revision, const std::string& first_part, const DownloadProgress& progress);

// The snapshot holds all but the weights.
void preview_folder(const HubRevision& revision, const Path& snapshot, const DownloadProgress& progress);

}  // namespace silt
