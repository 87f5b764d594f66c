#include "models/draft_head.h"

#include "base/error.h"
#include "models/qwen35.h"

namespace silt {

bool DraftHead::is_in(const ModelFile& file, const Model& model) {
  const bool is_qwen35 = ModelConfig(file).family() == Family::qwen35;
  const bool is_gguf = file.container == Container::gguf;
  return is_qwen35 && file.has(is_gguf ? text("blk.{}.nextn.eh_proj.weight", model.layers().size()) : "mtp.fc.weight");
}

DraftHead::DraftHead(const ModelFile& file, Backend* backend, const Model& model)
    : model_(model), weights_(file, backend) {
  const ModelConfig config(file);
  Qwen35 architecture(config, weights_);
  const std::string block = text("blk.{}.", model.layers().size());
  weights_.enter_scope({"mtp.", block});
  embedding_norm_ = architecture.load_norm({"pre_fc_norm_embedding.weight", "nextn.enorm.weight"});
  hidden_norm_ = architecture.load_norm({"pre_fc_norm_hidden.weight", "nextn.hnorm.weight"});
  std::tie(from_embedding_, from_hidden_) = weights_.halves({"fc.weight", "nextn.eh_proj.weight"});
  constexpr Names own_norm{"norm.weight", "nextn.shared_head_norm.weight"};
  last_norm_ = weights_.has(own_norm) ? architecture.load_norm(own_norm) : model.final_norm();
  weights_.enter_scope({"mtp.layers.0.", block});
  layer_ = architecture.load_layer();
  if (!std::holds_alternative<AttentionBlock>(layer_.mixer)) fail("its layer has no attention");

  Graph graph;
  forward(graph, graph.input(model.width()));
  state_ = graph.state;
}

size_t DraftHead::bytes_per_token() const {
  const Weight& table = *model_.head_matrix();
  return weights_.totals().bytes_per_token + byte_count(table.type, int64_t{table.rows} * table.columns);
}

DraftHead::Values DraftHead::forward(Graph& graph, Value states) const {
  graph.state = model_.state();
  const Value token_part = graph.linear(graph.rms_norm(model_.embed(graph), embedding_norm_), from_embedding_);
  const Value joined = graph.add(token_part, graph.linear(graph.rms_norm(states, hidden_norm_), from_hidden_));
  const Value state = graph.rms_norm(graph.select(silt::forward(graph, layer_, joined).out), last_norm_);
  return {state, graph.linear(state, model_.head_matrix())};
}

}  // namespace silt
