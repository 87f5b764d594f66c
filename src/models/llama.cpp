// Llama; Qwen2, which adds biases to q, k and v; Qwen3, which has head norms instead; and SmolLM3, with NoPE layers.
#include "base/error.h"
#include "models/architecture.h"

namespace silt {
namespace {

class Llama final : public Architecture {
 public:
  Llama(const ModelConfig& config, Weights& weights)
      : weights_(weights), family_(config.architecture()), epsilon_(config.number(config_key::epsilon)) {
    if (config.flag({"use_sliding_window"})) fail("sliding-window attention (use_sliding_window) is not supported");
    attention_.heads = config.size(config_key::heads);
    attention_.kv_heads = config.size(config_key::kv_heads);
    attention_.head_size = config.has(config_key::head_size) || family_ == "qwen3"
                               ? config.size(config_key::head_size)
                               : config.size(config_key::width) / attention_.heads;
    // The GGUF converter permutes the rows of Llama's q and k, so that a pair's elements are neighbours.
    if (config.is_gguf() && (family_ == "llama" || family_ == "smollm3")) attention_.pairs = RopePairs::adjacent;
    attention_.frequencies = weights.derived("RoPE's frequencies", frequencies(config));
    if (family_ == "smollm3") read_nope_layers(config);
  }

  Connection load_last_connection() override { return {load_norm({"norm.weight", "output_norm.weight"})}; }

  Layer load_layer() override {
    Attention op = attention_;
    if (is_nope_layer(weights_.layer())) op.frequencies = zero_frequencies_;
    if (family_ == "qwen3") {
      op.q_norm = load_norm({"self_attn.q_norm.weight", "attn_q_norm.weight"});
      op.k_norm = load_norm({"self_attn.k_norm.weight", "attn_k_norm.weight"});
    }
    return {{load_norm({"input_layernorm.weight", "attn_norm.weight"})},
            load_attention(weights_, op),
            {load_norm({"post_attention_layernorm.weight", "ffn_norm.weight"})},
            load_mlp(weights_)};
  }

 private:
  Norm load_norm(Names names) { return {weights_.parameters(names), epsilon_}; }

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
    std::vector<float> all = config.rope_frequencies(attention_.head_size);
    if (!weights_.has(divisors)) return all;
    const HostTensor tensor = weights_.tensor(divisors);
    if (tensor.elements() != std::ssize(all)) {
      fail("{} has {} elements, where {} are needed", tensor.name, tensor.elements(), all.size());
    }
    const std::vector<float> by = tensor.to_floats();
    for (size_t pair = 0; pair < all.size(); ++pair) all[pair] /= by[pair];
    return all;
  }

  Weights& weights_;
  std::string family_;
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
