#include "models/config.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"

namespace silt {

ModelConfig::ModelConfig(const ModelFile& file)
    : metadata_(file.metadata),
      is_gguf_(file.container == Container::gguf),
      architecture_(metadata_.string(is_gguf_ ? "general.architecture" : "model_type")) {
  const auto nested = metadata_.entries.lower_bound("text_config.");
  if (is_gguf_) {
    prefix_ = architecture_ + ".";
  } else if (nested != metadata_.entries.end() && nested->first.starts_with("text_config.")) {
    prefix_ = "text_config.";
  }
}

Family ModelConfig::family() const {
  using enum Family;
  static const std::map<std::string_view, Family> families{
      {"llama", llama},     {"smollm3", smollm3},    {"qwen2", qwen2},    {"qwen3", qwen3},
      {"qwen3moe", qwen3},  {"qwen3_moe", qwen3},    {"qwen35", qwen35},  {"qwen35moe", qwen35},
      {"qwen3_5", qwen35},  {"qwen3_5_moe", qwen35}, {"qwen4", qwen4},    {"qwen4exp", qwen4},
      {"qwen4_exp", qwen4}, {"qwen4_moe", qwen4},    {"idefics3", llama}, {"smolvlm", llama}};
  constexpr std::string_view text_only = "_text";
  std::string_view name = architecture_;
  if (name.ends_with(text_only)) name.remove_suffix(text_only.size());
  const auto found = families.find(name);
  return found == families.end() ? other : found->second;
}

// Versions of transformers keep RoPE's parameters in different objects.
std::string ModelConfig::key(Names names) const {
  if (is_gguf_) return text("{}{}", prefix_, names.gguf);
  for (const std::string_view object : {"rope_parameters.", "rope_scaling."}) {
    if (std::string nested = text("{}{}{}", prefix_, object, names.hub); metadata_.has(nested)) return nested;
  }
  return text("{}{}", prefix_, names.hub);
}

int ModelConfig::size(Names names) const {
  const std::vector<int64_t> values = metadata_.integers(key(names));
  const int64_t value = values.empty() ? 0 : std::ranges::max(values);
  if (value < 1 || value > max_size) {
    fail("{}: {} is {}, but must be from 1 to {}", metadata_.source, key(names), value, max_size);
  }
  return static_cast<int>(value);
}

int ModelConfig::count(Names names) const { return has(names) && metadata_.integer(key(names)) != 0 ? size(names) : 0; }

float ModelConfig::number(Names names) const {
  const auto value = static_cast<float>(metadata_.number(key(names)));
  if (!std::isfinite(value) || value <= 0) {
    fail("{}: {} is {}, but must be a positive number", metadata_.source, key(names), value);
  }
  return value;
}

}  // namespace silt
