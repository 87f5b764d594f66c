// A folder's tensors under a GGUF's names, in the layout that llama.cpp expects.
#pragma once

#include "formats/lazy_tensor.h"
#include "models/model.h"

namespace silt {

// Only those of the language model: no vision tower and no MTP head. Matrices keep their type and their values.
std::vector<LazyTensor> gguf_tensors(const Model& model);

}  // namespace silt
