// Reads GGUF, versions 2 and 3, little-endian.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "formats/model_file.h"

namespace silt {

// One file's settings and tensors. The tensors point into `bytes`, which the caller keeps alive.
ModelFile parse_gguf(std::span<const std::byte> bytes, const std::string& source);

// A whole model: one file, or all the parts of which `path` is the first.
ModelFile open_gguf(const Path& path);

// The names of all parts, in order, if `name` ends like model-00002-of-00003.gguf; otherwise just `name`.
std::vector<std::string> gguf_part_names(const std::string& name);

}  // namespace silt
