// Qwen4: Qwen3.5's blocks between hyper-connections, an indexer beside each attention, and n-gram embeddings (PLE).
#include <algorithm>

#include "base/error.h"
#include "models/qwen35.h"
#include "models/rope.h"

namespace silt {
namespace {

class Qwen4 final : public Qwen35 {
 public:
  Qwen4(const ModelConfig& config, Weights& weights)
      : Qwen35(config, weights), streams_(config.size({"hc_count", "hyper_connection.count"})) {
    if (streams_ < 2) fail("hyper-connections need at least 2 streams, and this model has {}", streams_);
    if (!config.is_gguf()) norms_include_one_ = folder_norms_include_one();
    delta_.sigmoid_gate = has_sigmoid_gate();

    constexpr Names block_tokens{"indexer_compress_ratio", "attention.compress_ratios"};
    if (config.is_gguf() && std::ranges::none_of(config.integers(block_tokens), std::identity{})) {
      fail(
          "the file's attention.compress_ratios are all 0, as llama.cpp's converter writes them unless config.json "
          "calls the attention layers full_attention; convert the model again, or use its original files");
    }
    indexer_.heads = config.size({"indexer_n_heads", "attention.indexer.head_count"});
    indexer_.head_size = config.size({"indexer_head_dim", "attention.indexer.key_length"});
    indexer_.block_tokens = config.size(block_tokens);
    indexer_.budget = config.size({"indexer_budget", "attention.indexer.top_k"}) / indexer_.block_tokens;
    indexer_.context = context_length(config);
    indexer_.frequencies = attention_.frequencies;
    indexer_.sections = attention_.sections;
  }

  Connection load_last_connection() override { return load_connection("hyper_connection_mixer", "output_hc"); }

  std::optional<Connection> load_mtp_connection() override {
    return load_connection("hyper_connection_mixer", "nextn.hc_head");
  }

  Layer load_layer() override {
    Layer layer = load_blocks();
    layer.mixer_connection = load_block_connection("attn_hyper_connection", "hc_attn");
    layer.mlp_connection = load_block_connection("mlp_hyper_connection", "hc_ffn");
    if (auto* attention = std::get_if<AttentionBlock>(&layer.mixer)) load_indexer(*attention);
    if (layer.moe) layer.moe->op.normalized = config_.flag_or({"norm_topk_prob", "expert_weights_norm"}, true);
    constexpr Names with_ngrams{"ple_layer_ids", "ple.layers"};  // a folder counts them from 1
    const int number = weights_.layer() + (config_.is_gguf() ? 0 : 1);
    if (weights_.has({"ple.key_proj.weight", "ple_key.weight"}) ||
        (config_.has(with_ngrams) && std::ranges::count(config_.integers(with_ngrams), number) > 0)) {
      layer.ngrams = load_ngrams();
    }
    return layer;
  }

 private:
  // Conversions of Qwen4 for MLX disagree on this, and their tensors do not tell.
  bool folder_norms_include_one() const {
    constexpr Names key{"norm_weight_mode"};
    if (!config_.has(key) && !weights_.is_from_mlx()) return false;
    const std::string mode = config_.has(key) ? config_.string(key) : "";
    if (mode != "scale" && mode != "hf_gamma") {
      fail(
          "this Qwen4 folder does not say how it stores its norms; beside hidden_size in its config.json, set "
          "norm_weight_mode to \"scale\" if they lie around 1, or to \"hf_gamma\" if they lie around 0");
    }
    return mode == "scale";
  }

  // A GGUF has no key for it.
  bool has_sigmoid_gate() const {
    constexpr Names kind{"output_gate_type"};
    if (config_.is_gguf() || !config_.has(kind)) return config_.is_gguf();
    const std::string& name = config_.string(kind);
    if (name != "sigmoid" && name != "silu" && name != "swish") {
      fail("the output_gate_type '{}' is not supported, only sigmoid and silu", printable(name));
    }
    return name == "sigmoid";
  }

  Connection load_connection(const std::string& hub, const std::string& gguf) {
    return {load_norm({hub + ".hc_norm.weight", gguf + "_norm.weight"}, 1 / static_cast<float>(streams_)),
            streams_,
            {weights_.projection({hub + ".input_mix_weight_down", gguf + "_down"})},
            weights_.matrix({hub + ".input_mix_weight_up.weight", gguf + "_up.weight"})};
  }

  Connection load_block_connection(const std::string& hub, const std::string& gguf) {
    Connection connection = load_connection(hub, gguf);
    connection.down_and_inject.push_back(weights_.projection({hub + ".block_inject_weight", gguf + "_inject"}));
    if (const Weight* inject = connection.down_and_inject.back().weight; inject->rows != streams_) {
      fail("{} has {} rows for {} streams", inject->name, inject->rows, streams_);
    }
    return connection;
  }

  void load_indexer(AttentionBlock& block) {
    constexpr std::string_view merged = "self_attn.indexer.index_qk_proj.weight";
    const auto queries = static_cast<int>(std::min<int64_t>(int64_t{indexer_.heads} * indexer_.head_size, 1 << 24));
    block.qkv.push_back({weights_.rows({merged, "indexer.q_proj.weight"}, 0, queries)});
    block.qkv.push_back(
        {weights_.rows({merged, "indexer.k_proj.weight"}, config_.is_gguf() ? 0 : queries, indexer_.head_size)});
    SelectBlocks op = indexer_;
    op.q_norm = load_norm({"self_attn.indexer.q_layernorm.weight", "indexer.q_norm.weight"}, 1, rope_gain_);
    op.k_norm = load_norm({"self_attn.indexer.k_layernorm.weight", "indexer.k_norm.weight"}, 1, rope_gain_);
    block.indexer = op;
  }

  NgramBlock load_ngrams() {
    const NgramTable* table = weights_.ngram_table(config_.is_gguf() ? gguf_table() : folder_table());
    const Weight* taps = weights_.parameters({"ple.conv1d.weight", "ple_conv1d.weight"});
    return {table,
            {weights_.projection({"ple.key_proj", "ple_key"}), weights_.projection({"ple.value_proj", "ple_value"})},
            load_norm({"ple.norm_key.weight", "ple_norm_key.weight"}),
            load_norm({"ple.norm_query.weight", "ple_norm_query.weight"}),
            load_norm({"ple.norm_conv.weight", "ple_norm_conv.weight"}),
            {.weights = taps, .taps = taps->columns, .dilation = static_cast<int>(table->multipliers.size())}};
  }

  int32_t end_token() const {
    const std::vector<int64_t> tokens = config_.integers({"eos_token_id", "ple.eos_token_id"});
    if (tokens.empty()) fail("an n-gram embedding needs an eos_token_id, and this model's list is empty");
    return static_cast<int32_t>(tokens.front());
  }

  NgramTable gguf_table() {
    const auto list = [&](std::string_view key) { return config_.integers({.gguf = key}); };
    if (list("ple.layers").size() != 1) fail("a GGUF can hold the n-gram table of one layer only");
    const int layer = weights_.layer();
    weights_.enter_layer(-1);
    const HostTensor table = weights_.tensor({.gguf = "per_layer_token_embd.weight"});
    weights_.enter_layer(layer);
    return {
        {table}, list("ple.layer_multipliers"), list("ple.head_vocab_sizes"), list("ple.head_offsets"), end_token()};
  }

  NgramTable folder_table() const {
    const auto list = [&](std::string_view name) {
      return config_.integer_tensor(weights_.full_name({text("ple.ple_embedding.{}", name)}));
    };
    NgramTable table{
        {}, list("layer_multipliers"), list("ngram_heads_vocab_sizes"), list("ngram_heads_offsets"), end_token()};
    for (const std::string_view shard : {"shard_", "shards."}) {
      const auto next = [&] {
        return text("ple.ple_embedding.ngram_embedding.{}{}.weight", shard, table.shards.size());
      };
      while (weights_.has({next()})) table.shards.push_back(weights_.ngram_shard({next()}));
    }
    if (table.shards.empty())
      table.shards.push_back(weights_.ngram_shard({"ple.ple_embedding.ngram_embedding.weight"}));
    return table;
  }

  int streams_;
  SelectBlocks indexer_;
};

}  // namespace

std::unique_ptr<Qwen35> make_hybrid(const ModelConfig& config, Weights& weights) {
  if (config.family() == Family::qwen35) return std::make_unique<Qwen35>(config, weights);
  return std::make_unique<Qwen4>(config, weights);
}

}  // namespace silt
