// RoPE's frequencies, with the scalings that stretch a model's context: linear, Llama 3's and YaRN.
#pragma once

#include <vector>

#include "graph/mrope.h"
#include "models/config.h"

namespace silt {

namespace config_key {
inline constexpr Names rope_base{"rope_theta", "rope.freq_base"};
inline constexpr Names rope_factor{"factor", "rope.scaling.factor"};
inline constexpr Names original_context{"original_max_position_embeddings", "rope.scaling.original_context_length"};
inline constexpr Names yarn_beta_fast{"beta_fast", "rope.scaling.yarn_beta_fast"};
inline constexpr Names yarn_beta_slow{"beta_slow", "rope.scaling.yarn_beta_slow"};
}  // namespace config_key

enum class RopeScaling : uint8_t { none, linear, llama3, yarn };

// Fails for any other.
RopeScaling rope_scaling(const ModelConfig& config);

// The inverse frequencies (inv_freq): radians per position for each of the `rotated` / 2 pairs.
std::vector<float> plain_rope_frequencies(const ModelConfig& config, int rotated);
std::vector<float> rope_frequencies(const ModelConfig& config, int rotated);

// M-RoPE's sections, for a model that has them.
RopeSections rope_sections(const ModelConfig& config);

// YaRN's attention factor (mscale), which multiplies the rotated elements of each query and key; 1 without YaRN. No op
// applies it: the loader folds it into a norm's scale.
float rope_magnitude(const ModelConfig& config);
float default_yarn_magnitude(float factor, float mscale = 1);

// In tokens. Model cards tell users to add YaRN and to leave the stated context as it is.
int original_context(const ModelConfig& config);
int context_length(const ModelConfig& config);

}  // namespace silt
