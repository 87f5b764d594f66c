#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"

namespace silt {
namespace {

constexpr Names stated_context{"max_position_embeddings", "context_length"};
constexpr float full_turn = 2 * std::numbers::pi_v<float>;

float yarn_factor(const ModelConfig& config) {
  if (config.has(config_key::rope_factor)) return config.number(config_key::rope_factor);
  return static_cast<float>(config.size(stated_context)) / static_cast<float>(original_context(config));
}

// Llama 3's scaling: divides low frequencies by the factor, keeps high ones, and interpolates between them.
void apply_llama3_scaling(const ModelConfig& config, std::vector<float>& frequencies) {
  const float factor = config.number(config_key::rope_factor);
  const float low = config.number({"low_freq_factor"});
  const float high = config.number({"high_freq_factor"});
  const float context = config.number(config_key::original_context);
  for (float& frequency : frequencies) {
    const float rotations = context * frequency / full_turn;
    const float kept = std::clamp((rotations - low) / (high - low), 0.0F, 1.0F);
    frequency = (1 - kept) * frequency / factor + kept * frequency;
  }
}

// YaRN (Peng and others, 2023): the same, with a ramp over the pairs' indices. It runs between the pairs that turn
// beta_fast and beta_slow times in the original context.
void apply_yarn_scaling(const ModelConfig& config, std::vector<float>& frequencies) {
  const auto pairs = static_cast<double>(frequencies.size());
  const auto pair_that_turns = [&](Names beta, double usual) {
    const double turns = config.has(beta) ? config.number(beta) : usual;
    return pairs * std::log(original_context(config) / (turns * full_turn)) /
           std::log(config.number(config_key::rope_base));
  };
  double low = pair_that_turns(config_key::yarn_beta_fast, 32);
  double high = pair_that_turns(config_key::yarn_beta_slow, 1);
  if (config.flag_or({"truncate"}, true)) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, 2 * pairs - 1);
  const double length = high == low ? 0.001 : high - low;
  const float factor = yarn_factor(config);
  for (int pair = 0; float& frequency : frequencies) {
    const auto scaled = static_cast<float>(std::clamp((pair++ - low) / length, 0.0, 1.0));
    frequency = scaled * frequency / factor + (1 - scaled) * frequency;
  }
}

}  // namespace

RopeScaling rope_scaling(const ModelConfig& config) {
  constexpr Names key{"rope_type", "rope.scaling.type"};
  const Names kind = config.has(key) ? key : Names{"type", key.gguf};
  const std::string name = config.has(kind) ? config.string(kind) : "default";
  if (name == "default" || name == "none") return RopeScaling::none;
  if (name == "linear") return RopeScaling::linear;
  if (name == "llama3") return RopeScaling::llama3;
  if (name == "yarn") return RopeScaling::yarn;
  fail("{}: RoPE scaling '{}' is not supported; without it the model runs at its native context length",
       config.source(), printable(name));
}

std::vector<float> plain_rope_frequencies(const ModelConfig& config, int rotated) {
  if (rotated < 2 || rotated % 2 != 0) fail("{}: RoPE cannot turn {} elements in pairs", config.source(), rotated);
  const float base = config.number(config_key::rope_base);
  std::vector<float> frequencies;
  for (int i = 0; i < rotated; i += 2) {
    frequencies.push_back(1 / std::pow(base, static_cast<float>(i) / static_cast<float>(rotated)));
  }
  return frequencies;
}

std::vector<float> rope_frequencies(const ModelConfig& config, int rotated) {
  std::vector<float> frequencies = plain_rope_frequencies(config, rotated);
  const RopeScaling scaling = rope_scaling(config);
  if (scaling == RopeScaling::llama3) apply_llama3_scaling(config, frequencies);
  if (scaling == RopeScaling::yarn) apply_yarn_scaling(config, frequencies);
  if (scaling == RopeScaling::linear) {
    for (float& frequency : frequencies) frequency /= config.number(config_key::rope_factor);
  }
  return frequencies;
}

RopeSections rope_sections(const ModelConfig& config) {
  constexpr Names key{"mrope_section", "rope.dimension_sections"};
  const std::vector<int64_t> given = config.has(key) ? config.integers(key) : std::vector<int64_t>();
  if (given.size() < 3) return {11, 10};  // as in every released model
  const auto pairs = [&](int axis) {
    return static_cast<int>(std::clamp<int64_t>(given[axis], 0, ModelConfig::max_size));
  };
  return {pairs(1), pairs(2)};
}

float default_yarn_magnitude(float factor, float mscale) {
  return factor <= 1 ? 1 : 1 + 0.1F * mscale * std::log(factor);
}

float rope_magnitude(const ModelConfig& config) {
  if (rope_scaling(config) != RopeScaling::yarn) return 1;
  if (constexpr Names given{"attention_factor", "rope.scaling.yarn_attn_factor"}; config.has(given)) {
    return config.number(given);
  }
  const float factor = yarn_factor(config);
  if (config.has({"mscale"}) && config.has({"mscale_all_dim"})) {
    return default_yarn_magnitude(factor, config.number({"mscale"})) /
           default_yarn_magnitude(factor, config.number({"mscale_all_dim"}));
  }
  constexpr Names correction{.gguf = "rope.scaling.attn_factor"};
  return default_yarn_magnitude(factor) * (config.has(correction) ? config.number(correction) : 1);
}

int original_context(const ModelConfig& config) {
  return config.size(config.has(config_key::original_context) ? config_key::original_context : stated_context);
}

int context_length(const ModelConfig& config) {
  const int stated = config.size(stated_context);
  if (rope_scaling(config) != RopeScaling::yarn) return stated;
  const double stretched = static_cast<double>(yarn_factor(config)) * original_context(config);
  return static_cast<int>(std::clamp<double>(stretched, stated, ModelConfig::max_size));
}

}  // namespace silt
