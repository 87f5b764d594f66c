// Tells one model's weights from any other's.
#pragma once

#include <chrono>
#include <mutex>
#include <optional>
#include <set>

#include "formats/model_file.h"

namespace silt {

// Both values are those of the base weights, XOR an export's salt. The file must outlive this.
class Fingerprint {
 public:
  explicit Fingerprint(const ModelFile& file) : file_(file) {}

  // Of each tensor's type, its shape, and its first, middle and last bytes. Pockets of version 1 carry it.
  void add_sample(const HostTensor& tensor);
  uint64_t sampled() const;

  // XXH3 of every byte. It is computed on first use, and kept in the cache folder until a file of the model changes.
  void add(const HostTensor& tensor);
  uint64_t whole();

 private:
  std::optional<Path> cache_path() const;

  const ModelFile& file_;
  std::chrono::system_clock::time_point opened_ = std::chrono::system_clock::now();
  uint64_t sampled_ = 0;
  std::set<std::string> names_;
  std::vector<HostTensor> tensors_;
  std::mutex hashing_;
  std::optional<uint64_t> whole_;
};

}  // namespace silt
