// Activations that are slow to compute, kept for each model under the cache folder. Any of them may be deleted.
#pragma once

#include <functional>
#include <optional>

#include "formats/model_file.h"

namespace silt {

class RowCache {
 public:
  RowCache(uint64_t fingerprint, int layer);

  // Nothing if the entry is missing or damaged.
  std::optional<TensorMap> find(const std::string& name) const;
  TensorMap store(const std::string& name, std::span<const HostTensor> tensors) const;
  void remove(const std::string& name) const;

 private:
  Path path(const std::string& name) const { return folder_ / (name + ".safetensors"); }

  Path folder_;
};

}  // namespace silt
