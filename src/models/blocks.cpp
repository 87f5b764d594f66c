#include "models/blocks.h"

#include <tuple>

namespace silt {
namespace {

Value project(Graph& graph, Value x, const Linear::Segment& segment) { return graph.linear(x, {segment}).front(); }

Value forward(Graph& graph, const AttentionBlock& block, Value u) {
  const std::vector<Value> parts = graph.linear(u, block.qkv);
  Attention op = block.op;
  std::tie(op.q, op.k, op.v) = std::tie(parts[0], parts[1], parts[2]);
  return project(graph, graph.attention(op), block.out);
}

Value forward(Graph& graph, const DeltaNetBlock& block, Value u) {
  const std::vector<Value> parts = graph.linear(u, block.qkv_z_a_b);
  DeltaNet op = block.op;
  std::tie(op.qkv, op.z, op.a, op.b) = std::tie(parts[0], parts[1], parts[2], parts[3]);
  return project(graph, graph.delta_net(op), block.out);
}

Value forward(Graph& graph, const Mlp& mlp, Value u) {
  const std::vector<Value> parts = graph.linear(u, mlp.gate_up);
  return project(graph, graph.glu(parts[0], parts[1]), mlp.down);
}

}  // namespace

AttentionBlock load_attention(Weights& weights, const Attention& op) {
  return {{weights.projection({"self_attn.q_proj", "attn_q"}), weights.projection({"self_attn.k_proj", "attn_k"}),
           weights.projection({"self_attn.v_proj", "attn_v"})},
          op,
          weights.projection({"self_attn.o_proj", "attn_output"})};
}

Mlp load_mlp(Weights& weights) {
  return {{weights.projection({"mlp.gate_proj", "ffn_gate"}), weights.projection({"mlp.up_proj", "ffn_up"})},
          weights.projection({"mlp.down_proj", "ffn_down"})};
}

LayerValues forward(Graph& graph, const Layer& layer, Value x) {
  const Value u = graph.rms_norm(x, layer.mixer_norm);
  const Value mixed =
      graph.add(x, std::visit([&](const auto& mixer) { return forward(graph, mixer, u); }, layer.mixer));
  return {mixed, graph.add(mixed, forward(graph, layer.mlp, graph.rms_norm(mixed, layer.mlp_norm)))};
}

}  // namespace silt
