#include "learn/train/row_cache.h"

#include <cstring>

#include "base/error.h"
#include "base/hash.h"
#include "base/system.h"
#include "formats/safetensors.h"

namespace silt {
namespace {

// Raise it when the same model and facts would give other rows: after a change to the wordings or the background.
constexpr int recipe_version = 1;

std::string checksum(const TensorMap& tensors) {
  uint64_t sum = 0;
  for (const auto& [name, tensor] : tensors) {
    sum = mix(hash(name, sum), tensor.rows() * tensor.row_bytes() + tensor.columns());
    for (size_t at = 0; at < tensor.bytes.size(); at += sizeof(uint64_t)) {
      uint64_t word = 0;
      std::memcpy(&word, &tensor.bytes[at], std::min(sizeof word, tensor.bytes.size() - at));
      sum += mix(word, at);
    }
  }
  return std::to_string(sum);
}

}  // namespace

RowCache::RowCache(uint64_t fingerprint, int layer)
    : folder_(cache_folder() / text("rows-{}", recipe_version) / text("{:016x}-{}", fingerprint, layer)) {}

std::optional<TensorMap> RowCache::find(const std::string& name) const {
  try {
    Safetensors file = read_safetensors(path(name));
    if (file.metadata["checksum"] == checksum(file.tensors)) return std::move(file.tensors);
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

TensorMap RowCache::store(const std::string& name, std::span<const HostTensor> tensors) const {
  TensorMap named;
  for (const HostTensor& tensor : tensors) named[tensor.name] = tensor;
  replace_file(path(name), serialize_safetensors(tensors, {{"checksum", checksum(named)}}));
  return named;
}

void RowCache::remove(const std::string& name) const { std::filesystem::remove(path(name)); }

}  // namespace silt
