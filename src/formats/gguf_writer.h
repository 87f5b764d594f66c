// Writes GGUF, version 3.
#pragma once

#include "formats/output_tensor.h"

namespace silt {

// Encoded metadata values, as ModelFile::raw_metadata holds them.
std::string gguf_value(uint32_t number);
std::string gguf_value(uint64_t number);
std::string gguf_value(int32_t number);
std::string gguf_value(float number);
std::string gguf_value(std::string_view string);
std::string gguf_value(const std::vector<int32_t>& numbers);
std::string gguf_value(const std::vector<float>& numbers);
std::string gguf_value(const std::vector<std::string>& strings);
std::string gguf_flag(bool flag);

// `alignment` must match general.alignment in the metadata.
void write_gguf(OutputFile& out, const RawMetadata& metadata, std::span<const OutputTensor> tensors,
                size_t alignment = 32);

}  // namespace silt
