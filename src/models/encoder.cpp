#include "models/encoder.h"

#include <algorithm>

#include "base/error.h"
#include "models/architecture.h"
#include "models/embedding_config.h"
#include "models/rope.h"

namespace silt {
namespace {

// Qwen3-Embedding: a causal decoder up to its final norm. Its folders have no "model." before the tensors' names.
class HeadlessDecoder final : public Encoder {
 public:
  HeadlessDecoder(const ModelFile& file, Backend* backend, int max_layers) : Encoder(file, backend) {
    const ModelConfig config(file);
    if (!config.flag_or({"is_causal", "attention.causal"}, true)) {
      fail("{}: a Qwen3 with bidirectional attention is not supported", file.path.string());
    }
    const std::string root = file.has("embed_tokens.weight") ? "" : "model.";
    weights_.enter_scope({root, ""});
    const auto architecture = make_llama(config, weights_);
    context_ = context_length(config);
    embedding_ = weights_.matrix({"embed_tokens.weight", "token_embd.weight"}, Use::gather);
    norm_ = architecture->load_last_connection().norm;
    load_layers(root + "layers", {"input_layernorm.weight", "attn_norm.weight"}, config.size(config_key::layers),
                max_layers, [&] { layers_.push_back(architecture->load_layer()); });
  }

  Values forward(Graph& graph, Rows rows, int layers) const override {
    Value x = graph.embed(embedding_);
    for (const Layer& layer : std::span(layers_).first(std::min<size_t>(layers, layers_.size()))) {
      x = silt::forward(graph, layer, x).out;
    }
    return {.out = graph.rms_norm(rows == Rows::outputs ? graph.select(x) : x, norm_)};
  }

 private:
  std::vector<Layer> layers_;
  Norm norm_;
};

}  // namespace

void Encoder::load_layers(std::string_view prefix, Names marker, int count, int wanted,
                          const std::function<void()>& load_layer) {
  const auto enter = [&](int index) {
    weights_.enter_layer(index);
    weights_.enter_scope({text("{}.{}.", prefix, index), text("blk.{}.", index)});
  };
  enter(count);
  if (weights_.has(marker)) {
    fail("{} holds more layers than the {} that its settings give", weights_.file().path.string(), count);
  }
  for (int index = 0; index < std::min(count, wanted); ++index) {
    enter(index);
    load_layer();
  }
}

std::unique_ptr<Encoder> load_encoder(const ModelFile& file, Backend* backend, int max_layers) {
  const ModelConfig config(file);
  if (!is_bert(file) && config.architecture() != "qwen3") {
    fail("{}: the architecture '{}' is not supported for embeddings; silt runs BERT, Nomic BERT and Qwen3-Embedding",
         file.path.string(), printable(config.architecture()));
  }
  std::unique_ptr<Encoder> encoder = is_bert(file) ? load_bert(file, backend, max_layers)
                                                   : std::make_unique<HeadlessDecoder>(file, backend, max_layers);
  try {
    Graph graph;  // whose builder checks the shapes
    const int width = graph.width(encoder->forward(graph, Rows::outputs).out);
    if (width != encoder->width()) fail("the output is {} wide, and the embedding {}", width, encoder->width());
  } catch (const Error& error) {
    fail("{}: the tensors do not fit the settings: {}", file.path.string(), error.what());
  }
  return encoder;
}

}  // namespace silt
