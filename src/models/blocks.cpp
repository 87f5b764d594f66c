#include "models/blocks.h"

#include <tuple>

namespace silt {
namespace {

Value project(Graph& graph, Value x, const Linear::Segment& segment) { return graph.linear(x, {segment}).front(); }

Value forward(Graph& graph, const AttentionBlock& block, Value u, Value x) {
  std::vector<Value> parts = graph.linear(u, {block.qkv.begin() + (block.query_input_norm ? 1 : 0), block.qkv.end()});
  if (block.query_input_norm) {
    parts.insert(parts.begin(), project(graph, graph.rms_norm(x, *block.query_input_norm), block.qkv.front()));
  }
  Attention op = block.op;
  std::tie(op.q, op.k, op.v) = std::tie(parts[0], parts[1], parts[2]);
  if (block.indexer) {
    SelectBlocks indexer = *block.indexer;
    std::tie(indexer.q, indexer.k) = std::tie(parts[3], parts[4]);
    op.blocks = graph.select_blocks(indexer);
    op.block_tokens = indexer.block_tokens;
  }
  return project(graph, graph.attention(op), block.out);
}

Value forward(Graph& graph, const DeltaNetBlock& block, Value u, Value /*x*/) {
  const std::vector<Value> parts = graph.linear(u, block.qkv_z_a_b);
  DeltaNet op = block.op;
  std::tie(op.qkv, op.z, op.a, op.b) = std::tie(parts[0], parts[1], parts[2], parts[3]);
  return project(graph, graph.delta_net(op), block.out);
}

Value forward(Graph& graph, const Mlp& mlp, Value u) {
  const std::vector<Value> parts = graph.linear(u, mlp.gate_up);
  return project(graph, graph.glu(parts[0], parts[1]), mlp.down);
}

Value forward(Graph& graph, const NgramBlock& block, Value x, int streams) {
  const std::vector<Value> parts =
      graph.linear(graph.embed_ngrams(block.table, block.table->width()), block.key_and_value);
  const Value key = graph.stream_norm(parts[0], block.key_norm, streams);
  const Value gates = graph.match_streams(key, graph.stream_norm(x, block.query_norm, streams), streams);
  const Value gated = graph.write_streams({.gates = gates, .y = parts[1], .streams = streams});
  DilatedConvolution op = block.convolution;
  op.x = graph.stream_norm(gated, block.convolution_norm, streams);
  return graph.add(gated, graph.dilated_convolution(op));
}

Value write(Graph& graph, Value x, Gate gate, Value y) {
  if (!gate.logits) return graph.add(x, y);
  return graph.write_streams({x, gate.logits, gate.gain, y, graph.width(gate.logits)});
}

}  // namespace

AttentionBlock load_attention(Weights& weights, const Attention& op, Gain on_query_bias) {
  return {{weights.projection({"self_attn.q_proj", "attn_q"}, on_query_bias),
           weights.projection({"self_attn.k_proj", "attn_k"}), weights.projection({"self_attn.v_proj", "attn_v"})},
          op,
          weights.projection({"self_attn.o_proj", "attn_output"})};
}

Mlp load_mlp(Weights& weights) {
  return {{weights.projection({"mlp.gate_proj", "ffn_gate"}), weights.projection({"mlp.up_proj", "ffn_up"})},
          weights.projection({"mlp.down_proj", "ffn_down"})};
}

// transformers 5 writes num_local_experts for Qwen3.
int expert_count(const ModelConfig& config) {
  constexpr Names key{"num_experts", "expert_count"};
  return config.count(config.has(key) ? key : Names{"num_local_experts"});
}

MoeBlock load_moe(const ModelConfig& config, Weights& weights) {
  constexpr Names fused{"mlp.experts.gate_up_proj", "ffn_gate_up_exps.weight"};
  constexpr std::string_view first_alone = "mlp.experts.0.gate_proj.weight";  // in a GGUF, only in Ollama's MTP head
  const int count = expert_count(config);
  Experts op{.used = config.size({"num_experts_per_tok", "expert_used_count"})};
  const double used = static_cast<double>(op.used) / count;
  if (weights.has(fused)) {
    op.gate = op.up = weights.stack(fused, used);
    op.down = weights.stack({"mlp.experts.down_proj", "ffn_down_exps.weight"}, used);
  } else if (config.is_gguf() ? !weights.has({first_alone, first_alone})
                              : weights.has({"mlp.switch_mlp.gate_proj.weight"})) {
    op.gate = weights.stack({"mlp.switch_mlp.gate_proj.weight", "ffn_gate_exps.weight"}, used);
    op.up = weights.stack({"mlp.switch_mlp.up_proj.weight", "ffn_up_exps.weight"}, used);
    op.down = weights.stack({"mlp.switch_mlp.down_proj.weight", "ffn_down_exps.weight"}, used);
  } else {
    op.gate = weights.stack("mlp.experts.", count, ".gate_proj.weight", used);
    op.up = weights.stack("mlp.experts.", count, ".up_proj.weight", used);
    op.down = weights.stack("mlp.experts.", count, ".down_proj.weight", used);
  }
  return {{{weights.matrix({"mlp.gate.weight", "ffn_gate_inp.weight"})}}, op};
}

BlockInput read(Graph& graph, const Connection& connection, Value x) {
  if (connection.streams == 1) return {graph.rms_norm(x, connection.norm)};
  const Value normed = graph.stream_norm(x, connection.norm, connection.streams);
  const std::vector<Value> parts = graph.linear(normed, connection.down_and_inject);
  const Value gates = graph.linear(graph.silu(parts[0]), connection.up);
  return {graph.read_streams(normed, gates, connection.streams), {parts.size() > 1 ? parts[1] : Value{}, 2}};
}

LayerValues forward(Graph& graph, const Layer& layer, Value x, const Widening& widening) {
  const int streams = layer.mlp_connection.streams;
  if (layer.ngrams) x = graph.add(x, forward(graph, *layer.ngrams, x, streams));
  const BlockInput first = read(graph, layer.mixer_connection, x);
  x = write(graph, x, first.write,
            std::visit([&](const auto& mixer) { return forward(graph, mixer, first.u, x); }, layer.mixer));

  const BlockInput second = read(graph, layer.mlp_connection, x);
  LayerValues values{.mlp_input = second.u};
  // Without hyper-connections the pocket has its own norm, and comes after the residual add where it can. The layer is
  // then fused as it is without a pocket, so a row that sees no neurons stays bit-identical.
  const auto widen = [&](Value y) {
    if (widening.added) y = graph.add(y, *widening.added);
    if (widening.capacity == 0) return y;
    if (streams > 1) return graph.pocket({second.u, std::nullopt, y, widening.capacity, widening.slot});
    return graph.pocket({x, layer.mlp_connection.norm, y, widening.capacity, widening.slot});
  };
  // The router comes first, so that a backend can fetch the chosen experts while the shared one runs.
  const std::vector<Value> logits =
      layer.moe ? graph.linear(second.u, layer.moe->router_and_gate) : std::vector<Value>();
  const Value y = layer.mlp ? forward(graph, *layer.mlp, second.u) : Value{};
  if (layer.moe) {
    Experts op = layer.moe->op;
    std::tie(op.x, op.logits) = std::tie(second.u, logits[0]);
    if (layer.mlp) {
      op.residual = write(graph, streams == 1 ? x : Value{}, values.mlp_gates.emplace_back(Gate{logits[1]}), widen(y));
    } else {
      op.residual = widen(x);
    }
    values.out = graph.experts(op);
  } else {
    values.out = widen(streams == 1 ? graph.add(x, y) : y);
  }
  if (streams > 1) values.out = write(graph, x, values.mlp_gates.emplace_back(second.write), values.out);
  return values;
}

}  // namespace silt
