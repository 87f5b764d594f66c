// Qwen3.5: layers of Gated DeltaNet, with gated attention in every fourth.
//
// The GGUF converter adds the 1 to the zero-centred norms, stores -exp(A_log), and deals the value heads out among
// the key heads. Undoing the last would be lossy in a packed matrix, so the op is told the order instead.
#include <cmath>

#include "base/error.h"
#include "models/architecture.h"

namespace silt {
namespace {

float plus_one(float weight) { return 1 + weight; }
float decay_of(float a_log) { return -std::exp(a_log); }

class Qwen35 final : public Architecture {
 public:
  Qwen35(const Settings& settings, Weights& weights)
      : weights_(weights),
        is_gguf_(settings.is_gguf()),
        norms_hold_one_(weights.norms_hold_one()),
        epsilon_(settings.number(setting::epsilon)) {
    attention_.heads = settings.size(setting::heads);
    attention_.kv_heads = settings.size(setting::kv_heads);
    attention_.head_size = settings.size(setting::head_size);
    attention_.gated = true;
    attention_.frequencies = weights.derived("RoPE's frequencies", settings.rope_frequencies(rotated(settings)));

    delta_.key_heads = settings.size({"linear_num_key_heads", "ssm.group_count"});
    delta_.value_heads = settings.size({"linear_num_value_heads", "ssm.time_step_rank"});
    delta_.key_size = settings.size({"linear_key_head_dim", "ssm.state_size"});
    delta_.value_size =
        settings.size({"linear_value_head_dim", "ssm.inner_size"}) / (is_gguf_ ? delta_.value_heads : 1);
    delta_.order = is_gguf_ ? HeadOrder::tiled : HeadOrder::grouped;
    if (const int taps = settings.size({"linear_conv_kernel_dim", "ssm.conv_kernel"}); taps != DeltaNet::taps) {
      fail("a DeltaNet convolution of {} taps is not supported, only one of {}", taps, DeltaNet::taps);
    }
  }

  Norm load_norm(Names names) override {
    return {weights_.parameters(names, norms_hold_one_ ? nullptr : plus_one), epsilon_};
  }

  // The tensors say which kind a layer is; writers disagree on the settings that do.
  Layer load_layer() override {
    Layer layer{.mixer_norm = load_norm({"input_layernorm.weight", "attn_norm.weight"})};
    if (weights_.has({"self_attn.q_proj.weight", "attn_q.weight"}) ||
        weights_.has({"self_attn.k_proj.weight", "attn_k.weight"})) {
      layer.mixer = load_gated_attention();
    } else {
      layer.mixer = load_delta_net();
    }
    layer.mlp_norm = load_norm({"post_attention_layernorm.weight", "post_attention_norm.weight"});
    layer.mlp = load_mlp(weights_);
    return layer;
  }

 private:
  int rotated(const Settings& settings) const {
    constexpr Names part{"partial_rotary_factor", "rope.dimension_count"};
    if (is_gguf_) return settings.size(part);
    return static_cast<int>(std::fmin(settings.number(part), 2.0F) * static_cast<float>(attention_.head_size));
  }

  AttentionBlock load_gated_attention() {
    Attention op = attention_;
    op.q_norm = load_norm({"self_attn.q_norm.weight", "attn_q_norm.weight"});
    op.k_norm = load_norm({"self_attn.k_norm.weight", "attn_k_norm.weight"});
    return load_attention(weights_, op);
  }

  DeltaNetBlock load_delta_net() {
    constexpr Names dt_bias{"linear_attn.dt_bias", "ssm_dt.bias"};
    constexpr Names ollama_dt_bias{"linear_attn.dt_bias", "ssm_dt"};
    DeltaNetBlock block{{weights_.projection({"linear_attn.in_proj_qkv", "attn_qkv"}),
                         weights_.projection({"linear_attn.in_proj_z", "attn_gate"}),
                         weights_.projection({"linear_attn.in_proj_a", "ssm_alpha"}),
                         weights_.projection({"linear_attn.in_proj_b", "ssm_beta"})},
                        delta_,
                        weights_.projection({"linear_attn.out_proj", "ssm_out"})};
    block.op.convolution = weights_.parameters({"linear_attn.conv1d.weight", "ssm_conv1d.weight"});
    block.op.decay = weights_.parameters({"linear_attn.A_log", "ssm_a"}, is_gguf_ ? nullptr : decay_of);
    block.op.dt_bias = weights_.parameters(weights_.has(ollama_dt_bias) ? ollama_dt_bias : dt_bias);
    block.op.norm = {weights_.parameters({"linear_attn.norm.weight", "ssm_norm.weight"}), epsilon_};
    if (block.op.convolution->columns != DeltaNet::taps) {
      fail("{} does not end in its {} taps", block.op.convolution->name, DeltaNet::taps);
    }
    return block;
  }

  Weights& weights_;
  bool is_gguf_;
  bool norms_hold_one_;
  float epsilon_;
  Attention attention_;
  DeltaNet delta_;
};

}  // namespace

std::unique_ptr<Architecture> make_qwen35(const Settings& settings, Weights& weights) {
  return std::make_unique<Qwen35>(settings, weights);
}

}  // namespace silt
