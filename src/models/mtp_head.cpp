#include "models/mtp_head.h"

#include <algorithm>

#include "base/error.h"
#include "models/qwen35.h"

namespace silt {

// The head's own tensors and those of its layer each have a prefix, and the names of a folder or of a GGUF.
struct MtpHead::Layout {
  std::string prefix;
  Container naming;
  std::string layer_prefix;
  Container layer_naming;
  std::optional<bool> norms_include_one;  // if not as in the rest of the file
};

namespace {

constexpr Names mtp_embedding_norm{"pre_fc_norm_embedding.weight", "nextn.enorm.weight"};

std::optional<MtpHead::Layout> find_mtp_layout(const ModelFile& file, const Model& model) {
  using enum Container;
  const std::string block = text("blk.{}.", model.layers().size());
  const bool is_gguf = file.container == gguf;
  for (const MtpHead::Layout& layout : {
           MtpHead::Layout{block, gguf, block, gguf},
           {"mtp.", safetensors, "mtp.layers.0.", file.container,
            is_gguf ? std::optional(false) : std::nullopt},    // Ollama's too
           {"", safetensors, "layers.0.", safetensors, true},  // mlx-vlm's drafter
       }) {
    if (file.has(text("{}{}", layout.prefix, layout.naming == gguf ? mtp_embedding_norm.gguf : mtp_embedding_norm.hub)))
      return layout;
  }
  return std::nullopt;
}

// Qwen3.5's head reads the state after the final norm, and Qwen4's all streams before the last hyper-connection.
Value state_for_head(Graph& graph, const Connection& last, Value x) {
  return last.streams == 1 ? graph.rms_norm(x, last.norm) : x;
}

}  // namespace

bool MtpHead::is_alone_in(const ModelFile& file) {
  const auto any_name = [&](const auto& is_it) {
    return std::ranges::any_of(file.tensors, is_it, [](const auto& entry) { return std::string_view(entry.first); });
  };
  return any_name([](auto name) {
           return name.ends_with(mtp_embedding_norm.hub) || name.ends_with(mtp_embedding_norm.gguf);
         }) &&
         !any_name([](auto name) { return name.starts_with("blk.0.") || name.find("model.layers.0.") != name.npos; });
}

std::unique_ptr<MtpHead> MtpHead::load(const ModelFile& file, Backend* backend, const Model& model) {
  const Family family = ModelConfig(model.file()).family();
  const bool is_hybrid = family == Family::qwen35 || family == Family::qwen4;
  const std::optional<Layout> layout = is_hybrid ? find_mtp_layout(file, model) : std::nullopt;
  if (!layout && &file != &model.file()) fail("{} is the MTP head of another model", file.path.string());
  return layout ? std::make_unique<MtpHead>(file, *layout, backend, model) : nullptr;
}

MtpHead::MtpHead(const ModelFile& file, const Layout& layout, Backend* backend, const Model& model)
    : model_(model), weights_(file, backend) {
  const ModelConfig config(model.file());
  if (layout.norms_include_one) weights_.assume_norms_include_one(*layout.norms_include_one);
  const std::unique_ptr<Qwen35> architecture = make_hybrid(config, weights_);
  weights_.enter_scope(layout.prefix, layout.naming);
  embedding_norm_ = architecture->load_norm(mtp_embedding_norm);
  hidden_norm_ = architecture->load_norm({"pre_fc_norm_hidden.weight", "nextn.hnorm.weight"});
  if (constexpr Names joined{"fc.weight", "nextn.eh_proj.weight"};
      layout.naming == Container::gguf || weights_.has(joined)) {
    from_embedding_ = weights_.columns(joined, {.index = 0, .of = 2});
    from_hidden_ = weights_.columns(joined, {.index = 1, .of = 2, .copies = model.streams()});
  } else {
    from_embedding_ = weights_.matrix({"fc_embedding.weight"});
    from_hidden_ = weights_.columns({"fc_hidden.weight"}, {.copies = model.streams()});
  }
  last_connection_ = architecture->load_mtp_connection().value_or(model.last_connection());
  weights_.enter_scope(layout.layer_prefix, layout.layer_naming);
  layer_ = architecture->load_layer();
  if (!std::holds_alternative<AttentionBlock>(layer_.mixer)) fail("the MTP head's layer has no attention");
  try {
    lay_out_state();
  } catch (const Error& error) {
    fail("{}: the MTP head does not fit the model: {}", file.path.string(), error.what());
  }
}

size_t MtpHead::bytes_per_token() const {
  const Weight& table = *model_.head_matrix();
  return weights_.totals().bytes_per_token + byte_count(table.type, int64_t{table.rows} * table.columns);
}

Value MtpHead::hidden_state(Graph& graph, Value residual) const {
  return state_for_head(graph, model_.last_connection(), residual);
}

DraftNetwork::Values MtpHead::forward(Graph& graph) const {
  graph.state = model_.state();
  const int streams = model_.streams();
  const Value input = graph.input(input_width());
  Value token_part = graph.linear(graph.rms_norm(graph.embed(model_.embedding()), embedding_norm_), from_embedding_);
  if (streams > 1) token_part = graph.write_streams({.y = token_part, .streams = streams});
  const Value normed =
      streams > 1 ? graph.stream_norm(input, hidden_norm_, streams) : graph.rms_norm(input, hidden_norm_);
  const Value x =
      graph.select(silt::forward(graph, layer_, graph.add(token_part, graph.linear(normed, from_hidden_))).out);
  const Value state = state_for_head(graph, last_connection_, x);
  return {input, state, graph.linear(streams > 1 ? read(graph, last_connection_, x).u : state, model_.head_matrix())};
}

}  // namespace silt
