// A folder's settings, tokenizer and chat template as GGUF metadata, under the keys that llama.cpp reads.
#pragma once

#include "models/model.h"

namespace silt {

// The values are encoded as in formats/gguf_writer.h. Fails for a model that llama.cpp could not run alike.
StringMap gguf_settings(const Model& model);

}  // namespace silt
