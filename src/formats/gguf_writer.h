// Writes GGUF, version 3.
#pragma once

#include "formats/output_tensor.h"

namespace silt {

// Encoded metadata values, as ModelFile::raw_metadata holds them.
std::string gguf_value(uint32_t number);
std::string gguf_value(uint64_t number);
std::string gguf_value(std::string_view string);

// `alignment` must match general.alignment in the metadata.
void write_gguf(OutputFile& out, const RawMetadata& metadata, std::span<const OutputTensor> tensors,
                size_t alignment = 32);

}  // namespace silt
