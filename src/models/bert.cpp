// BERT, a post-norm bidirectional encoder with learned positions and GELU, optionally with a cross-encoder's head; and
// Nomic BERT, which has RoPE and SwiGLU instead.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "models/architecture.h"
#include "models/encoder.h"
#include "models/rope.h"

namespace silt {
namespace {

class Bert final : public Encoder {
 public:
  Bert(const ModelFile& file, Backend* backend, int max_layers)
      : Encoder(file, backend),
        config_(file),
        is_nomic_(config_.architecture() != "bert"),
        root_(file.has("bert.embeddings.word_embeddings.weight") ? "bert." : ""),
        epsilon_(config_.number(key_or({"layer_norm_eps", "attention.layer_norm_epsilon"}, "layer_norm_epsilon"))),
        heads_(config_.size(key_or(config_key::heads, "n_head"))) {
    if (config_.flag({"is_decoder", "attention.causal"})) refuse("causal attention");
    weights_.enter_scope({root_, ""});
    load_embeddings();
    is_nomic_ ? read_nomic_settings() : read_bert_settings();
    load_layers(root_ + (is_nomic_ ? "encoder.layers" : "encoder.layer"),
                {is_nomic_ ? "mlp.fc2.weight" : "output.dense.weight", "ffn_down.weight"},
                config_.size(key_or(config_key::layers, "n_layer")), max_layers,
                [&] { layers_.push_back(is_nomic_ ? load_nomic_layer() : load_bert_layer()); });
    weights_.enter_scope({"", ""});
    if (weights_.has(classifier)) load_head();
  }

  Values forward(Graph& graph, Rows rows, int layers) const override {
    Values values{.offsets = graph.input(width()), .rotations = is_nomic_ ? graph.input(head_size()) : Value{}};
    Value x = embedding_norm_(graph, graph.add(graph.embed(embedding_), values.offsets));
    const std::span used = std::span(layers_).first(std::min<size_t>(layers, layers_.size()));
    for (const Block& layer : used) {
      const std::vector<Value> qkv = graph.linear(x, layer.qkv);
      Value mixed = graph.bidirectional_attention({qkv[0], qkv[1], qkv[2], heads_, head_size(), values.rotations});
      if (rows == Rows::outputs && &layer == &used.back()) {  // the other rows are of no further use
        mixed = graph.select(mixed);
        x = graph.select(x);
      }
      x = layer.attention_norm(graph, graph.add(x, graph.linear(mixed, {layer.out})[0]));
      const std::vector<Value> up = graph.linear(x, layer.up);
      const Value hidden = is_nomic_ ? graph.glu(up[0], up[1]) : graph.gelu(up[0], gelu_);
      x = layer.mlp_norm(graph, graph.add(x, graph.linear(hidden, {layer.down})[0]));
    }
    values.out = pooler_ ? graph.linear(x, {*pooler_})[0] : x;
    return values;
  }

  void append_offsets(int position, int segment, std::vector<float>& rows) const override {
    const auto row = segments_.begin() + segment * width();
    const auto added = rows.insert(rows.end(), row, row + width());
    if (!is_nomic_) std::transform(added, rows.end(), &positions_[int64_t{position} * width()], added, std::plus());
  }

  void append_rotations(int position, std::vector<float>& rows) const override {
    for (const float frequency : frequencies_) rows.push_back(std::cos(static_cast<float>(position) * frequency));
    for (const float frequency : frequencies_) rows.push_back(std::sin(static_cast<float>(position) * frequency));
  }

  float logit(std::span<const float> row) const override {
    float sum = classifier_bias_;
    for (size_t i = 0; i < classifier_.size(); ++i) sum += classifier_[i] * std::tanh(row[i]);
    return sum;
  }

 private:
  static constexpr Names max_positions{"max_position_embeddings", "context_length"};
  static constexpr Names classifier{"classifier.weight", "cls.output.weight"};

  struct BiasedNorm {
    Norm norm;
    const Weight* bias = nullptr;

    Value operator()(Graph& graph, Value x) const { return graph.layer_norm(x, norm, bias); }
  };

  struct Block {
    std::vector<Linear::Segment> qkv;
    Linear::Segment out;
    BiasedNorm attention_norm;
    std::vector<Linear::Segment> up;  // with SwiGLU, the gate comes first
    Linear::Segment down;
    BiasedNorm mlp_norm;
  };

  int head_size() const { return width() / heads_; }

  [[noreturn]] void refuse(std::string_view feature) const {
    fail("{}: a BERT with {} is not supported", weights_.file().path.string(), printable(feature));
  }

  // Nomic's own config.json has GPT-2's names.
  Names key_or(Names names, std::string_view nomic_name) const {
    return config_.has(names) || !is_nomic_ ? names : Names{nomic_name, names.gguf};
  }

  // Checkpoints that came from TensorFlow have gamma and beta.
  BiasedNorm load_norm(Names names) {
    const std::string hub(names.hub);
    const std::string gguf(names.gguf);
    const bool greek = !config_.is_gguf() && weights_.has({hub + ".gamma"});
    return {{weights_.parameters({hub + (greek ? ".gamma" : ".weight"), gguf + ".weight"}), epsilon_},
            weights_.parameters({hub + (greek ? ".beta" : ".bias"), gguf + ".bias"})};
  }

  // A small table that stays on the host.
  std::vector<float> load_table(Names names, int min_rows, int columns) const {
    const HostTensor table = weights_.tensor(names);
    if (table.rows() < min_rows || table.columns() != columns) {
      fail("{}: {} is {} by {}, where {} by {} is needed", weights_.file().path.string(), table.name, table.rows(),
           table.columns(), min_rows, columns);
    }
    return table.to_floats();
  }

  void load_embeddings() {
    embedding_ = weights_.matrix({"embeddings.word_embeddings.weight", "token_embd.weight"}, Use::gather);
    embedding_norm_ = load_norm({is_nomic_ ? "emb_ln" : "embeddings.LayerNorm", "token_embd_norm"});
    segments_ = load_table({"embeddings.token_type_embeddings.weight", "token_types.weight"}, 1, width());
  }

  void read_bert_settings() {
    if (constexpr Names kind{"position_embedding_type"}; config_.has(kind) && config_.string(kind) != "absolute") {
      refuse("positions of the kind " + config_.string(kind));
    }
    const std::string activation = config_.has({"hidden_act"}) ? config_.string({"hidden_act"}) : "gelu";
    if (activation == "gelu_new" || activation == "gelu_pytorch_tanh") {
      gelu_ = Gelu::Form::tanh;
    } else if (activation != "gelu") {
      refuse("the activation " + activation);
    }
    context_ = config_.size(max_positions);
    positions_ = load_table({"embeddings.position_embeddings.weight", "position_embd.weight"}, context_, width());
  }

  // Beyond its trained positions the model would need dynamic NTK scaling, so the context ends there.
  void read_nomic_settings() {
    for (const std::string_view key : {"prenorm", "parallel_block", "qkv_proj_bias", "rotary_emb_interleaved"}) {
      if (config_.flag({key})) refuse(key);
    }
    if (rope_scaling(config_) != RopeScaling::none) refuse("RoPE scaling");
    if (constexpr Names share{"rotary_emb_fraction"}; config_.has(share) && config_.number(share) != 1) {
      refuse("RoPE on a part of each head");
    }
    context_ = config_.size(key_or(max_positions, "n_positions"));
    if (constexpr Names trained{"max_trained_positions"}; config_.has(trained)) {
      context_ = std::min(context_, config_.size(trained));
    }
    const float base = config_.number(key_or(config_key::rope_base, "rotary_emb_base"));
    for (int i = 0; i < head_size(); i += 2) {
      frequencies_.push_back(1 / std::pow(base, static_cast<float>(i) / static_cast<float>(head_size())));
    }
  }

  Block load_bert_layer() {
    return {
        {weights_.projection({"attention.self.query", "attn_q"}), weights_.projection({"attention.self.key", "attn_k"}),
         weights_.projection({"attention.self.value", "attn_v"})},
        weights_.projection({"attention.output.dense", "attn_output"}),
        load_norm({"attention.output.LayerNorm", "attn_output_norm"}),
        {weights_.projection({"intermediate.dense", "ffn_up"})},
        weights_.projection({"output.dense", "ffn_down"}),
        load_norm({"output.LayerNorm", "layer_output_norm"})};
  }

  Block load_nomic_layer() {
    const auto third = [&](int index) {
      return Linear::Segment{weights_.rows({"attn.Wqkv.weight", "attn_qkv.weight"}, index * width(), width())};
    };
    return {{third(0), third(1), third(2)},
            weights_.projection({"attn.out_proj", "attn_output"}),
            load_norm({"norm1", "attn_output_norm"}),
            {weights_.projection({"mlp.fc12", "ffn_gate"}), weights_.projection({"mlp.fc11", "ffn_up"})},
            weights_.projection({"mlp.fc2", "ffn_down"}),
            load_norm({"norm2", "layer_output_norm"})};
  }

  // logit = classifier . tanh(pooler(the first token's state)) + bias
  void load_head() {
    if (config_.is_gguf() && !weights_.has({.gguf = "cls.weight"})) {
      fail("{} lacks the reranker's pooler, which the converter drops; use the model's folder",
           weights_.file().path.string());
    }
    pooler_ = weights_.projection({root_ + "pooler.dense", "cls"});
    classifier_ = load_table(classifier, 1, width());
    if (std::ssize(classifier_) != width()) refuse(text("{} labels", classifier_.size() / width()));
    classifier_bias_ = load_table({"classifier.bias", "cls.output.bias"}, 1, 1)[0];
    if (std::ssize(segments_) < 2 * width()) refuse("a reranker's head but one token type");
  }

  ModelConfig config_;
  bool is_nomic_;
  std::string root_;
  float epsilon_;
  int heads_;
  Gelu::Form gelu_ = Gelu::Form::erf;
  std::vector<float> segments_;     // the token type embeddings
  std::vector<float> positions_;    // BERT's position embeddings
  std::vector<float> frequencies_;  // Nomic's RoPE
  BiasedNorm embedding_norm_;
  std::vector<Block> layers_;
  std::optional<Linear::Segment> pooler_;
  std::vector<float> classifier_;
  float classifier_bias_ = 0;
};

}  // namespace

std::unique_ptr<Encoder> load_bert(const ModelFile& file, Backend* backend, int max_layers) {
  return std::make_unique<Bert>(file, backend, max_layers);
}

}  // namespace silt
