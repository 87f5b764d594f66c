// Reads and writes safetensors files, and reads Hugging Face folders of them.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "formats/output_tensor.h"

namespace silt {

struct Safetensors {
  StringMap metadata;    // the header's __metadata__
  TensorMap tensors;     // those in F32, F16 or BF16
  OpaqueMap unreadable;  // the others
  TensorMap packed_u32;  // as in ModelFile

  std::map<std::string, std::vector<int64_t>> integers;  // the short lists of I64
};

// The tensors point into `bytes`, which the caller keeps alive. `source` names them in messages.
Safetensors parse_safetensors(std::span<const std::byte> bytes, const std::string& source, const NeedBytes& need = {});

// The tensors keep the file mapped.
Safetensors read_safetensors(const Path& path);

// What comes before the bytes of these tensors, which then follow in this order. `metadata` is UTF-8.
std::string safetensors_header(std::span<const OutputTensor> tensors, const StringMap& metadata);

// A file's content, for replace_file(). The tensors are F32, F16 or BF16.
std::string serialize_safetensors(std::span<const HostTensor> tensors, const StringMap& metadata);

inline constexpr const char* safetensors_index_name = "model.safetensors.index.json";
inline constexpr const char* safetensors_single_name = "model.safetensors";

// The names of the files that hold a folder's weights: those in its index if it has one. They may not exist.
std::vector<std::string> safetensors_shard_names(const Path& folder);

ModelFile open_safetensors_folder(const Path& folder);
ModelFile open_safetensors_folder(const Path& folder, const std::function<Safetensors(const std::string&)>& read_shard);

}  // namespace silt
