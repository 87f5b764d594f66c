// Ollama's downloaded models, read in place. Its store holds OCI-style manifests, which name blobs by their digest:
//   manifests/HOST/NAMESPACE/MODEL/TAG (manifests-v2 in later releases), blobs/sha256-DIGEST
#pragma once

#include <functional>

#include "hub/installed.h"

namespace silt {

// Under OLLAMA_MODELS, or else in the user's store and the system service's. Only those that are one GGUF, without an
// adapter, and whose name is wanted.
std::vector<InstalledModel> ollama_models(const std::function<bool(const std::string& name)>& is_wanted);

}  // namespace silt
