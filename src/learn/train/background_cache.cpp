#include "learn/train/background_cache.h"

#include <cstring>

#include "base/error.h"
#include "base/hash.h"
#include "base/system.h"
#include "formats/safetensors.h"
#include "learn/common/recipe.h"

namespace silt {
namespace {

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

Path background_path(uint64_t fingerprint, uint64_t variant) {
  return cache_folder() / text("background-{}", recipe::version) /
         text("{:016x}-{:016x}.safetensors", fingerprint, variant);
}

std::optional<TensorMap> find_cached(const Path& path) {
  try {
    Safetensors file = read_safetensors(path);
    if (file.metadata["checksum"] == checksum(file.tensors)) return std::move(file.tensors);
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void try_to_cache(const Path& path, const TensorMap& tensors) {
  std::vector<HostTensor> listed;
  for (const auto& [name, tensor] : tensors) listed.push_back(tensor);
  try {
    replace_file(path, serialize_safetensors(listed, {{"checksum", checksum(tensors)}}));
  } catch (const std::runtime_error&) {
    return;
  }
}

}  // namespace silt
