// Llama; Qwen2, which adds biases to q, k and v; Qwen3, which has head norms instead, and may have experts;
// and SmolLM3, with NoPE layers.
#include "base/error.h"
#include "models/architecture.h"
#include "models/rope.h"

namespace silt {
namespace {

class Llama final : public Architecture {
 public:
  Llama(const ModelConfig& config, Weights& weights)
      : config_(config), weights_(weights), family_(config.family()), epsilon_(config.number(config_key::epsilon)) {
    if (config.flag({"use_sliding_window"})) fail("sliding-window attention (use_sliding_window) is not supported");
    attention_.heads = config.size(config_key::heads);
    attention_.kv_heads = config.size(config_key::kv_heads);
    attention_.head_size = config.has(config_key::head_size) || (family_ == Family::qwen3 && expert_count(config) == 0)
                               ? config.size(config_key::head_size)
                               : config.size(config_key::width) / attention_.heads;
    // The GGUF converter permutes the rows of Llama's q and k, so that a pair's elements are neighbours.
    if (config.is_gguf() && (family_ == Family::llama || family_ == Family::smollm3))
      attention_.pairs = RopePairs::adjacent;
    attention_.frequencies = weights.derived("RoPE's frequencies", frequencies(config));
    if (family_ == Family::smollm3) read_nope_layers(config);
  }

  Connection load_last_connection() override { return {load_norm({"norm.weight", "output_norm.weight"})}; }

  // The order of loading is part of the fingerprint.
  Layer load_layer() override {
    constexpr Names mixer_norm{"input_layernorm.weight", "attn_norm.weight"};
    Attention op = attention_;
    const bool is_nope = is_nope_layer(weights_.layer());
    if (is_nope) op.frequencies = zero_frequencies_;
    const float magnitude = is_nope ? 1 : rope_magnitude(config_);
    if (family_ == Family::qwen3) {
      op.q_norm = load_norm({"self_attn.q_norm.weight", "attn_q_norm.weight"}, {magnitude});
      op.k_norm = load_norm({"self_attn.k_norm.weight", "attn_k_norm.weight"}, {magnitude});
    }
    Layer layer{{load_norm(mixer_norm)}};
    // Without head norms the queries take YaRN's factor for themselves and for the keys.
    const float on_queries = op.q_norm ? 1 : magnitude * magnitude;
    AttentionBlock attention = load_attention(weights_, op, {on_queries});
    if (on_queries != 1) attention.query_input_norm = scaled_copy(mixer_norm, on_queries);
    layer.mixer = attention;
    layer.mlp_connection = {load_norm({"post_attention_layernorm.weight", "ffn_norm.weight"})};
    if (expert_count(config_) == 0 || weights_.has({"mlp.down_proj.weight", "ffn_down.weight"})) {
      layer.mlp = load_mlp(weights_);
    } else {
      layer.moe = load_moe(config_, weights_);
      layer.moe->op.normalized = config_.flag_or({"norm_topk_prob", "expert_weights_norm"}, config_.is_gguf());
    }
    return layer;
  }

 private:
  Norm load_norm(Names names, Gain gain = {}) { return {weights_.parameters(names, {}, gain), epsilon_}; }

  Norm scaled_copy(Names norm, float factor) {
    std::vector<float> scale = weights_.tensor(norm).to_floats();
    for (float& value : scale) value *= factor;
    return {weights_.derived("the queries' " + weights_.full_name(norm), scale), epsilon_};
  }

  // NoPE: attention without positions, which is RoPE by an angle of zero. A GGUF does not say where; it is every
  // fourth layer.
  void read_nope_layers(const ModelConfig& config) {
    constexpr Names listed{"no_rope_layers"};  // despite its name, 1 stands for RoPE
    constexpr Names interval{"no_rope_layer_interval"};
    zero_frequencies_ = weights_.derived("NoPE's frequencies", std::vector<float>(attention_.head_size / 2));
    if (config.has(listed)) {
      has_rope_ = config.integers(listed);
      const int layers = config.size({"num_hidden_layers"});
      if (std::ssize(has_rope_) < layers) fail("no_rope_layers lists {} of {} layers", has_rope_.size(), layers);
    } else {
      nope_interval_ = config.has(interval) ? config.size(interval) : 4;
    }
  }

  bool is_nope_layer(int layer) const {
    if (nope_interval_ > 0) return (layer + 1) % nope_interval_ == 0;
    return layer < std::ssize(has_rope_) && has_rope_[layer] == 0;
  }

  // A GGUF holds Llama 3's scaling as a divisor for each pair.
  std::vector<float> frequencies(const ModelConfig& config) const {
    constexpr Names divisors{"rope_freqs.weight", "rope_freqs.weight"};
    std::vector<float> all = rope_frequencies(config, attention_.head_size);
    if (!weights_.has(divisors)) return all;
    const HostTensor tensor = weights_.tensor(divisors);
    if (tensor.elements() != std::ssize(all)) {
      fail("{} has {} elements, where {} are needed", tensor.name, tensor.elements(), all.size());
    }
    const std::vector<float> by = tensor.to_floats();
    for (size_t pair = 0; pair < all.size(); ++pair) all[pair] /= by[pair];
    return all;
  }

  const ModelConfig& config_;
  Weights& weights_;
  Family family_;
  float epsilon_;
  Attention attention_;
  const Weight* zero_frequencies_ = nullptr;
  std::vector<int64_t> has_rope_;  // by layer, or empty
  int nope_interval_ = 0;
};

}  // namespace

std::unique_ptr<Architecture> make_llama(const ModelConfig& config, Weights& weights) {
  return std::make_unique<Llama>(config, weights);
}

}  // namespace silt
