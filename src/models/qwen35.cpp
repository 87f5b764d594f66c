// The GGUF converter adds 1 to the zero-centred norms, stores -exp(A_log), and reorders the value heads from grouped to
// tiled. Undoing the reordering would be lossy in a quantised matrix, so the op is told the order instead.
#include "models/qwen35.h"

#include <cmath>

#include "base/error.h"
#include "models/rope.h"

namespace silt {
namespace {

float decay_of(float a_log) { return -std::exp(a_log); }

int rotary_dimensions(const ModelConfig& config, int head_size) {
  constexpr Names part{"partial_rotary_factor", "rope.dimension_count"};
  if (config.is_gguf()) return config.size(part);
  return static_cast<int>(std::fmin(config.number(part), 2.0F) * static_cast<float>(head_size));
}

}  // namespace

Qwen35::Qwen35(const ModelConfig& config, Weights& weights)
    : config_(config),
      weights_(weights),
      norms_include_one_(weights.norms_include_one()),
      epsilon_(config.number(config_key::epsilon)) {
  attention_.heads = config.size(config_key::heads);
  attention_.kv_heads = config.size(config_key::kv_heads);
  attention_.head_size = config.size(config_key::head_size);
  attention_.gated = true;
  rope_gain_ = {rope_magnitude(config), rotary_dimensions(config, attention_.head_size)};
  attention_.frequencies = weights.derived("RoPE's frequencies", rope_frequencies(config, rope_gain_.elements));
  attention_.sections = rope_sections(config);

  delta_.key_heads = config.size({"linear_num_key_heads", "ssm.group_count"});
  delta_.value_heads = config.size({"linear_num_value_heads", "ssm.time_step_rank"});
  delta_.key_size = config.size({"linear_key_head_dim", "ssm.state_size"});
  delta_.value_size =
      config.size({"linear_value_head_dim", "ssm.inner_size"}) / (config.is_gguf() ? delta_.value_heads : 1);
  delta_.order = config.is_gguf() ? HeadOrder::tiled : HeadOrder::grouped;
  if (const int taps = config.size({"linear_conv_kernel_dim", "ssm.conv_kernel"}); taps != DeltaNet::taps) {
    fail("a DeltaNet convolution of {} taps is not supported, only one of {}", taps, DeltaNet::taps);
  }
}

Connection Qwen35::load_last_connection() { return {load_norm({"norm.weight", "output_norm.weight"})}; }

std::optional<Connection> Qwen35::load_mtp_connection() {
  constexpr Names norm{"norm.weight", "nextn.shared_head_norm.weight"};
  return weights_.has(norm) ? std::optional(Connection{load_norm(norm)}) : std::nullopt;
}

Layer Qwen35::load_layer() {
  const Norm mixer_norm = load_norm({"input_layernorm.weight", "attn_norm.weight"});
  Layer layer = load_blocks();
  layer.mixer_connection.norm = mixer_norm;
  layer.mlp_connection.norm = load_norm({"post_attention_layernorm.weight", "post_attention_norm.weight"});
  return layer;
}

Norm Qwen35::load_norm(Names names, float factor, Gain gain) {
  const float offset = norms_include_one_ ? 0 : 1;
  return {weights_.parameters(names, [=](float weight) { return (offset + weight) * factor; }, gain), epsilon_};
}

// The tensors decide a layer's type, because converters disagree on the config keys for it.
Layer Qwen35::load_blocks() {
  Layer layer;
  if (weights_.has({"self_attn.q_proj.weight", "attn_q.weight"}) ||
      weights_.has({"self_attn.k_proj.weight", "attn_k.weight"})) {
    layer.mixer = load_gated_attention();
  } else {
    layer.mixer = load_delta_net();
  }
  if (expert_count(config_) == 0) {
    layer.mlp = load_mlp(weights_);
    return layer;
  }
  layer.mlp = Mlp{{weights_.projection({"mlp.shared_expert.gate_proj", "ffn_gate_shexp"}),
                   weights_.projection({"mlp.shared_expert.up_proj", "ffn_up_shexp"})},
                  weights_.projection({"mlp.shared_expert.down_proj", "ffn_down_shexp"})};
  layer.moe = load_moe(config_, weights_);
  layer.moe->router_and_gate.push_back(
      {weights_.rows({"mlp.shared_expert_gate.weight", "ffn_gate_inp_shexp.weight"}, 0, 1)});
  return layer;
}

AttentionBlock Qwen35::load_gated_attention() {
  Attention op = attention_;
  op.q_norm = load_norm({"self_attn.q_norm.weight", "attn_q_norm.weight"}, 1, rope_gain_);
  op.k_norm = load_norm({"self_attn.k_norm.weight", "attn_k_norm.weight"}, 1, rope_gain_);
  return load_attention(weights_, op);
}

DeltaNetBlock Qwen35::load_delta_net() {
  constexpr Names dt_bias{"linear_attn.dt_bias", "ssm_dt.bias"};
  constexpr Names ollama_dt_bias{"linear_attn.dt_bias", "ssm_dt"};
  DeltaNetBlock block{{weights_.projection({"linear_attn.in_proj_qkv", "attn_qkv"}),
                       weights_.projection({"linear_attn.in_proj_z", "attn_gate"}),
                       weights_.projection({"linear_attn.in_proj_a", "ssm_alpha"}),
                       weights_.projection({"linear_attn.in_proj_b", "ssm_beta"})},
                      delta_,
                      weights_.projection({"linear_attn.out_proj", "ssm_out"})};
  block.op.convolution = weights_.parameters({"linear_attn.conv1d.weight", "ssm_conv1d.weight"});
  block.op.decay = weights_.parameters({"linear_attn.A_log", "ssm_a"}, config_.is_gguf() ? nullptr : decay_of);
  block.op.dt_bias = weights_.parameters(weights_.has(ollama_dt_bias) ? ollama_dt_bias : dt_bias);
  block.op.norm = {weights_.parameters({"linear_attn.norm.weight", "ssm_norm.weight"}), epsilon_};
  if (block.op.convolution->columns != DeltaNet::taps) {
    fail("{} does not end in its {} taps", block.op.convolution->name, DeltaNet::taps);
  }
  return block;
}

}  // namespace silt
