// A model's hyperparameters, from config.json or from GGUF metadata. A missing one is an error that names its key.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/model_file.h"

namespace silt {

// The name of a config key or a tensor in a Hugging Face folder, and in a GGUF.
struct Names {
  std::string_view hub;
  std::string_view gguf;
};

// An architecture under any of its names, dense or with experts.
enum class Family : uint8_t { other, llama, smollm3, qwen2, qwen3, qwen35, qwen4 };

class ModelConfig {
 public:
  static constexpr int max_size = 1 << 24;

  explicit ModelConfig(const ModelFile& file);

  bool is_gguf() const { return is_gguf_; }
  const std::string& architecture() const { return architecture_; }
  Family family() const;
  const std::string& source() const { return metadata_.source; }

  bool has(Names names) const { return metadata_.has(key(names)); }
  int size(Names names) const;      // positive; the largest, if there is one for each layer
  int count(Names names) const;     // 0 if it is missing
  float number(Names names) const;  // positive
  bool flag(Names names) const { return has(names) && metadata_.flag(key(names)); }
  bool flag_or(Names names, bool missing) const { return has(names) ? flag(names) : missing; }
  std::vector<int64_t> integers(Names names) const { return metadata_.integers(key(names)); }
  std::vector<int64_t> integer_tensor(const std::string& name) const { return metadata_.integers(name); }
  const std::string& string(Names names) const { return metadata_.string(key(names)); }

 private:
  std::string key(Names names) const;

  const Metadata& metadata_;
  bool is_gguf_;
  std::string architecture_;
  std::string prefix_;
};

}  // namespace silt
