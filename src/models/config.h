// Reads a model's dimensions from either container. A missing one is an error that names its key.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/model_file.h"

namespace silt {

// What a setting or a tensor is called in a Hugging Face folder, and in a GGUF.
struct Names {
  std::string_view hub;
  std::string_view gguf;
};

class ModelConfig {
 public:
  explicit ModelConfig(const ModelFile& file);

  bool is_gguf() const { return is_gguf_; }
  const std::string& architecture() const { return architecture_; }

  bool has(Names names) const { return metadata_.has(key(names)); }
  int size(Names names) const;      // positive; the largest, if there is one for each layer
  int count(Names names) const;     // 0 if it is missing
  float number(Names names) const;  // positive
  bool flag(Names names) const { return has(names) && metadata_.flag(key(names)); }
  bool flag_or(Names names, bool missing) const { return has(names) ? flag(names) : missing; }
  std::vector<int64_t> integers(Names names) const { return metadata_.integers(key(names)); }
  std::vector<int64_t> integer_tensor(const std::string& name) const { return metadata_.integers(name); }
  const std::string& string(Names names) const { return metadata_.string(key(names)); }

  // The angle by which each of the `rotated` / 2 pairs turns from one position to the next.
  std::vector<float> rope_frequencies(int rotated) const;

 private:
  std::string key(Names names) const;
  void apply_llama3_scaling(std::vector<float>& frequencies) const;

  const Metadata& metadata_;
  bool is_gguf_;
  std::string architecture_;
  std::string prefix_;
};

}  // namespace silt
