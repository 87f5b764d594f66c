// The matrices that a backend cannot take as they are stored: those of quantised folders, and those that --quantize
// packs. Each module's format follows from its own tensors, since folders mix formats.
#pragma once

#include <optional>

#include "formats/lazy_tensor.h"

namespace silt {

// What ModelFile::quantize may be.
inline constexpr std::array<Type, 5> quantize_types{Type::q8_0, Type::q6_k, Type::q5_k, Type::q4_k, Type::q4_0};

// `name` is that of the tensor as floats, also where the file has its codes under another.
bool has_weight(const ModelFile& file, std::string_view name);

// Nothing for a tensor that is missing or needs no conversion. Reads only headers, and a few bytes.
std::optional<LazyTensor> find_quantized(const ModelFile& file, std::string_view name);

// What --quantize makes of a tensor; nothing if it stays. The embedding and the head get six bits or more, and rows
// that are no multiple of 256 get a type with smaller blocks and no fewer bits.
std::optional<Type> packed_type(const HostTensor& tensor, std::optional<Type> quantize);

// Either conversion, or that of a GGUF's NVFP4 with second scales.
std::optional<LazyTensor> find_converted(const ModelFile& file, std::string_view name);

}  // namespace silt
