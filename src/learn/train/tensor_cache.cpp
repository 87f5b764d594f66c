#include "learn/train/tensor_cache.h"

#include <cstring>

#include "base/error.h"
#include "base/hash.h"
#include "base/system.h"
#include "formats/safetensors.h"

namespace silt {
namespace {

std::string checksum(const TensorMap& tensors, uint64_t key) {
  uint64_t sum = key;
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

std::optional<TensorMap> find_cached(const Path& path, uint64_t key) {
  try {
    Safetensors file = read_safetensors(path);
    if (file.metadata["checksum"] == checksum(file.tensors, key)) return std::move(file.tensors);
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void try_to_cache(const Path& path, const TensorMap& tensors, uint64_t key) {
  std::vector<HostTensor> listed;
  for (const auto& [name, tensor] : tensors) listed.push_back(tensor);
  try {
    replace_file(path, serialize_safetensors(listed, {{"checksum", checksum(tensors, key)}}));
  } catch (const std::runtime_error&) {
    return;
  }
}

}  // namespace silt
