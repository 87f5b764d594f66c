#include "formats/model_file.h"

#include <algorithm>

#include "base/error.h"
#include "formats/appendix.h"
#include "formats/gguf.h"
#include "formats/safetensors.h"

namespace silt {

const HostTensor& ModelFile::tensor(std::string_view name) const {
  if (const auto found = tensors.find(name); found != tensors.end()) return found->second;
  const auto other = unreadable.find(name);
  if (other == unreadable.end()) fail("{} lacks the tensor {}", path.string(), name);
  std::string supported;
  for (const TypeInfo& known : all_types) {
    if (container == Container::safetensors ? is_packed(known.type) : !is_of_gguf(known.type)) continue;
    supported += text("{}{}", supported.empty() ? "" : ", ", known.name);
  }
  fail("{}: the tensor {} has the unsupported type {}; use a file with only {}", path.string(), name,
       other->second.type_name, supported);
}

void ModelFile::adopt(TensorMap shard_tensors, OpaqueMap shard_unreadable) {
  const auto reject_repeats = [this](const auto& shard) {
    for (const auto& [name, unused] : shard) {
      if (has(name)) fail("{} is damaged: the tensor {} is in two of its files", path.string(), printable(name));
    }
  };
  reject_repeats(shard_tensors);
  reject_repeats(shard_unreadable);
  tensors.merge(shard_tensors);
  unreadable.merge(shard_unreadable);
}

size_t checked_byte_count(const HostTensor& tensor, std::string_view source) {
  constexpr int64_t max_elements = int64_t{1} << 48;
  int64_t room = max_elements;
  for (const int64_t size : tensor.shape) {
    if (size < 0 || size > room) {
      fail("{} is damaged: the tensor {} has the impossible dimension {}", source, printable(tensor.name), size);
    }
    room /= std::max<int64_t>(size, 1);
  }
  const TypeInfo& type = info(tensor.type);
  if (tensor.columns() % type.block_elements != 0) {
    fail("{} is damaged: the tensor {} has rows of {}, but {} needs a multiple of {}", source, printable(tensor.name),
         tensor.columns(), type.name, type.block_elements);
  }
  return byte_count(tensor.type, tensor.elements());
}

void reject_lfs_pointer(std::span<const std::byte> bytes, std::string_view source) {
  const std::string_view content(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (content.starts_with("version https://git-lfs")) fail("{} is only a Git LFS pointer: run git lfs pull", source);
}

ModelFile open_model_file(const Path& path) {
  ModelFile file = open_as_stored(path);
  split_off_appendix(file);
  return file;
}

ModelFile open_as_stored(const Path& path) {
  std::error_code unreadable;  // opening the path reports it
  if (std::filesystem::is_directory(path, unreadable)) return open_safetensors_folder(path);
  if (path.extension() == ".safetensors") fail("{} holds only weights: name its folder instead", path.string());
  return open_gguf(path);
}

}  // namespace silt
