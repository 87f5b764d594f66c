#include "models/model.h"

#include <algorithm>

#include "base/error.h"
#include "models/embedding_config.h"
#include "models/qwen35.h"
#include "models/rope.h"

namespace silt {
namespace {

std::unique_ptr<Architecture> make_architecture(const ModelConfig& config, Weights& weights, const ModelFile& file) {
  if (is_embedding_model(file)) {
    fail("{} is an embedding model or a reranker, and generates no text; use it with silt serve", file.path.string());
  }
  const Family family = config.family();
  if (family == Family::other) {
    fail(
        "{}: the architecture '{}' is not supported; silt runs Qwen4, Qwen3.5, 3.6 and 3.8, Qwen3, dense Qwen2, Llama, "
        "SmolLM3 and SmolVLM",
        file.path.string(), printable(config.architecture()));
  }
  if (constexpr Names activation{"hidden_act"}; config.has(activation) && config.string(activation) != "silu") {
    fail("{}: the activation '{}' is not supported, only silu", file.path.string(),
         printable(config.string(activation)));
  }
  return family == Family::qwen35 || family == Family::qwen4 ? make_hybrid(config, weights)
                                                             : make_llama(config, weights);
}

// A GGUF counts the MTP head's blocks as well.
int layer_count(const ModelConfig& config, Weights& weights, const ModelFile& file) {
  const int blocks = config.size(config_key::layers);
  weights.enter_layer(blocks);
  if (weights.has({"input_layernorm.weight", "attn_norm.weight"}) ||
      weights.has({"attn_hyper_connection.hc_norm.weight", "hc_attn_norm.weight"})) {
    fail("{} holds more layers than the {} that its settings give", file.path.string(), blocks);
  }
  weights.enter_layer(-1);
  const int drafting = config.is_gguf() ? config.count({.gguf = "nextn_predict_layers"}) : 0;
  if (drafting >= blocks) fail("of the file's {} blocks, {} are for drafting, which leaves no model", blocks, drafting);
  return blocks - drafting;
}

}  // namespace

Model::Model(const ModelFile& file, Backend* backend, std::span<const int> only_layers) : weights_(file, backend) {
  const ModelConfig config(file);
  const auto architecture = make_architecture(config, weights_, file);
  const int count = layer_count(config, weights_, file);
  architecture_ = config.architecture();
  context_ = context_length(config);

  load_embedding_and_head(config, file);
  last_connection_ = architecture->load_last_connection();
  for (int index = 0; index < count; ++index) {
    if (!only_layers.empty() && std::ranges::count(only_layers, index) == 0) continue;
    weights_.enter_layer(index);
    layers_.push_back(architecture->load_layer());
  }
  check_shapes(file);
}

void Model::load_embedding_and_head(const ModelConfig& config, const ModelFile& file) {
  constexpr Names head{"lm_head.weight", "output.weight"};
  const bool tied = config.is_gguf()                           ? !weights_.has(head)
                    : file.metadata.has("tie_word_embeddings") ? file.metadata.flag("tie_word_embeddings")
                                                               : config.flag({"tie_word_embeddings"});
  embedding_ =
      weights_.matrix({"embed_tokens.weight", "token_embd.weight"}, tied ? Use::gather_and_matmul : Use::gather);
  head_ = tied ? embedding_ : weights_.matrix(head);
  if (width() != config.size(config_key::width) || head_->rows != embedding_->rows) {
    fail("{}: the embedding is {} by {}, but the head has {} rows and the model's width is {}", file.path.string(),
         embedding_->rows, width(), head_->rows, config.size(config_key::width));
  }
}

// The graph's builder does the checking, and lays out the state on the way.
void Model::check_shapes(const ModelFile& file) {
  Graph graph;
  try {
    Value x = embed(graph);
    for (const Layer& layer : layers_) {
      state_before_.push_back(graph.state);
      x = forward(graph, layer, x).out;
    }
    head(graph, x);
  } catch (const Error& error) {
    fail("{}: the tensors do not fit the settings: {}", file.path.string(), error.what());
  }
  state_ = graph.state;
}

Value Model::embed(Graph& graph) const {
  const Value x = graph.embed(embedding_);
  return streams() == 1 ? x : graph.write_streams({.y = x, .streams = streams()});
}

LayerValues Model::run_layer(Graph& graph, Value x, int index, const Widening& widening) const {
  graph.state = state_before_[index];
  LayerValues values = forward(graph, layers_[index], x, widening);
  graph.state = state_;
  return values;
}

Value Model::run_layers(Graph& graph, Value x, int begin, int end) const {
  for (int index = begin; index < end; ++index) x = run_layer(graph, x, index).out;
  return x;
}

Value Model::head(Graph& graph, Value x) const {
  return graph.linear(read(graph, last_connection_, graph.select(x)).u, head_);
}

}  // namespace silt
