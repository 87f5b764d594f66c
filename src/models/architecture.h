// What differs between the supported architectures: how a file's config and tensors become layers.
#pragma once

#include <memory>

#include "models/blocks.h"

namespace silt {

class Architecture {
 public:
  virtual ~Architecture() = default;

  virtual Connection load_last_connection() = 0;  // the final norm or hyper-connection, before the LM head
  virtual Layer load_layer() = 0;                 // the layer last passed to Weights::enter_layer()
};

// Llama, SmolLM3, Qwen2, and Qwen3, dense or with experts.
std::unique_ptr<Architecture> make_llama(const ModelConfig& config, Weights& weights);

// Config keys that the architectures share.
namespace config_key {
inline constexpr Names layers{"num_hidden_layers", "block_count"};
inline constexpr Names width{"hidden_size", "embedding_length"};
inline constexpr Names heads{"num_attention_heads", "attention.head_count"};
inline constexpr Names kv_heads{"num_key_value_heads", "attention.head_count_kv"};
inline constexpr Names head_size{"head_dim", "attention.key_length"};
inline constexpr Names epsilon{"rms_norm_eps", "attention.layer_norm_rms_epsilon"};
}  // namespace config_key

}  // namespace silt
