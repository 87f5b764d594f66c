// A model on disk, whatever its container: named tensors and metadata.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/file.h"
#include "formats/metadata.h"
#include "tensor/tensor.h"

namespace silt {

using TensorMap = std::map<std::string, HostTensor, std::less<>>;
using StringMap = std::map<std::string, std::string, std::less<>>;

// A tensor of a type that silt cannot read. An export carries it over.
struct OpaqueTensor {
  std::string type_name;
  uint32_t type_number = 0;  // in a GGUF
  HostTensor stored;         // its `type` means nothing; in a GGUF its bytes reach to the next tensor
};

using OpaqueMap = std::map<std::string, OpaqueTensor, std::less<>>;

// A GGUF's keys in order, each with its encoded type and value.
using RawMetadata = std::vector<std::pair<std::string_view, std::string_view>>;

struct Appendix;

enum class Container : uint8_t { gguf, safetensors };

struct ModelFile {
  Container container = Container::gguf;
  Path path;  // the first GGUF part, or the folder
  // A GGUF's keys; or config.json's, and those of generation_config.json behind "generation.".
  // A folder's short I64 tensors are here too, under their own names.
  Metadata metadata;
  TensorMap tensors;     // checked to lie within their files
  OpaqueMap unreadable;  // tensors of other types
  TensorMap packed_u32;  // the unreadable ones in U32, typed as F32: the packed codes of formats/mlx.h
  RawMetadata raw_metadata;
  std::shared_ptr<const MappedFile> mapping;  // of the first GGUF part
  std::shared_ptr<const Appendix> appendix;   // if it is an export, whose added neurons are then left out above
  std::optional<Type> quantize;               // what its float matrices are packed into as they load
  std::optional<Path> projector;              // an mmproj: the GGUF that holds its vision tower
  std::shared_ptr<const ModelFile> draft;     // a draft model, or an MTP head in a file of its own

  bool has(std::string_view name) const { return tensors.contains(name) || unreadable.contains(name); }

  // Fails if it is missing or unreadable. Tensors that nobody asks for do no harm.
  const HostTensor& tensor(std::string_view name) const;

  // Takes over the tensors of a shard. Fails if a name occurs twice.
  void adopt(TensorMap shard_tensors, OpaqueMap shard_unreadable);
};

// For a file that is fetched as it is parsed: makes its bytes before `end` readable.
using NeedBytes = std::function<void(size_t end)>;

// The size of a tensor whose type and shape come from the file `source`. Fails if they are impossible.
size_t checked_byte_count(const HostTensor& tensor, std::string_view source);

// Fails for the short text that a clone without Git LFS holds in place of a large file.
void reject_lfs_pointer(std::span<const std::byte> bytes, std::string_view source);

// Opens a GGUF file, the first of its parts, or a Hugging Face folder. Reads only the headers.
ModelFile open_model_file(const Path& path);

// The same, but an export stays as other engines see it.
ModelFile open_as_stored(const Path& path);

}  // namespace silt
