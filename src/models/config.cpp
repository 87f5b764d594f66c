#include "models/config.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"

namespace silt {
namespace {

constexpr int64_t max_size = int64_t{1} << 24;

}  // namespace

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

std::vector<float> ModelConfig::rope_frequencies(int rotated) const {
  if (rotated < 2 || rotated % 2 != 0) fail("{}: RoPE cannot turn {} elements in pairs", metadata_.source, rotated);
  const float base = number({"rope_theta", "rope.freq_base"});
  std::vector<float> frequencies;
  for (int i = 0; i < rotated; i += 2) {
    frequencies.push_back(1 / std::pow(base, static_cast<float>(i) / static_cast<float>(rotated)));
  }

  const Names kind = has({"rope_type", "rope.scaling.type"}) ? Names{"rope_type", "rope.scaling.type"}
                                                             : Names{"type", "rope.scaling.type"};
  const std::string scaling = has(kind) ? string(kind) : "default";
  if (scaling == "llama3") {
    apply_llama3_scaling(frequencies);
  } else if (scaling == "linear") {
    for (float& frequency : frequencies) frequency /= number({"factor", "rope.scaling.factor"});
  } else if (scaling != "default" && scaling != "none") {
    fail("{}: RoPE scaling '{}' is not supported; without it the model runs at its native context length",
         metadata_.source, printable(scaling));
  }
  return frequencies;
}

// Llama 3's RoPE scaling: divides low frequencies by the factor, keeps high ones, and interpolates between them.
void ModelConfig::apply_llama3_scaling(std::vector<float>& frequencies) const {
  const float factor = number({"factor"});
  const float low = number({"low_freq_factor"});
  const float high = number({"high_freq_factor"});
  const float context = number({"original_max_position_embeddings"});
  for (float& frequency : frequencies) {
    const float rotations = context * frequency / (2 * std::numbers::pi_v<float>);
    const float kept = std::clamp((rotations - low) / (high - low), 0.0F, 1.0F);
    frequency = (1 - kept) * frequency / factor + kept * frequency;
  }
}

}  // namespace silt
