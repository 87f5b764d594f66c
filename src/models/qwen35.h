// Qwen3.5: layers of Gated DeltaNet, with gated attention in every fourth, each with an MLP or a mixture of experts.
// Qwen4 builds on it.
#pragma once

#include "models/architecture.h"

namespace silt {

class Qwen35 : public Architecture {
 public:
  Qwen35(const ModelConfig& config, Weights& weights);

  Connection load_last_connection() override;
  Layer load_layer() override;
  virtual std::optional<Connection> load_mtp_connection();  // the MTP head's last; nothing if it has the model's
  Norm load_norm(Names names, float factor = 1, Gain gain = {});

 protected:
  // Loads a layer without its connections.
  Layer load_blocks();

  const ModelConfig& config_;
  Weights& weights_;
  Attention attention_;
  Gain rope_gain_;  // for the norms that RoPE follows
  DeltaNet delta_;
  bool norms_include_one_;

 private:
  AttentionBlock load_gated_attention();
  DeltaNetBlock load_delta_net();

  float epsilon_;
};

// Qwen3.5, 3.6 and 3.8 or Qwen4, as the config says, dense or with experts.
std::unique_ptr<Qwen35> make_hybrid(const ModelConfig& config, Weights& weights);

}  // namespace silt
