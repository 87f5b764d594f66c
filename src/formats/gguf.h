// Reads GGUF, versions 2 and 3, little-endian.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "formats/model_file.h"

namespace silt {

// The type of a metadata value.
enum class GgufKind : uint32_t { u8, i8, u16, i16, u32, i32, f32, flag, string, list, u64, i64, f64 };

size_t gguf_alignment(const Metadata& metadata);

// One file's metadata and tensors. They point into `bytes`, which the caller keeps alive.
ModelFile parse_gguf(std::span<const std::byte> bytes, const std::string& source, const NeedBytes& need = {});

// A whole model: one file, or all the parts of which `path` is the first.
ModelFile open_gguf(const Path& path);
ModelFile open_gguf(const Path& path, const std::function<ModelFile(const Path&)>& open_part);

// The names of all parts, in order, if `name` ends like model-00002-of-00003.gguf; otherwise just `name`.
std::vector<std::string> gguf_part_names(const std::string& name);

}  // namespace silt
