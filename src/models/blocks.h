// The parts of a decoder layer: their weights, and their forward pass.
#pragma once

#include <variant>

#include "graph/graph.h"
#include "models/weights.h"

namespace silt {

struct AttentionBlock {
  std::vector<Linear::Segment> qkv;  // and then the indexer's queries and key
  Attention op;
  Linear::Segment out;
  std::optional<SelectBlocks> indexer;
  std::optional<Norm> query_input_norm;  // the queries read the residual through this, in place of the layer's norm
};

struct DeltaNetBlock {
  std::vector<Linear::Segment> qkv_z_a_b;
  DeltaNet op;
  Linear::Segment out;
};

struct Mlp {
  std::vector<Linear::Segment> gate_up;
  Linear::Segment down;
};

// Mixture of experts: the router and the routed experts. The layer's MLP, if any, is the gated shared expert.
struct MoeBlock {
  std::vector<Linear::Segment> router_and_gate;
  Experts op;
};

// How a block reads the residual and adds to it: pre-norm, or a hyper-connection over several residual streams. A
// hyper-connection divides by the number of streams wherever it uses the norm's result, so the norm's scale includes
// that factor.
struct Connection {
  Norm norm;
  int streams = 1;
  std::vector<Linear::Segment> down_and_inject;  // the final connection has no inject
  const Weight* up = nullptr;
};

// Per-layer n-gram embedding (PLE): adds an embedding of the last few tokens to each stream, gated by their similarity.
struct NgramBlock {
  const NgramTable* table;
  std::vector<Linear::Segment> key_and_value;
  Norm key_norm;
  Norm query_norm;
  Norm convolution_norm;
  DilatedConvolution convolution;
};

struct Layer {
  Connection mixer_connection;
  std::variant<AttentionBlock, DeltaNetBlock> mixer;
  Connection mlp_connection;
  std::optional<Mlp> mlp;
  std::optional<MoeBlock> moe;
  std::optional<NgramBlock> ngrams;  // comes first
};

// These tensors have the same names in every architecture. `op` holds the attention's dimensions and norms.
AttentionBlock load_attention(Weights& weights, const Attention& op, Gain on_query_bias = {});
Mlp load_mlp(Weights& weights);
MoeBlock load_moe(const ModelConfig& config, Weights& weights);  // without a shared expert's gate

int expert_count(const ModelConfig& config);  // 0 in a dense model

// Multiplies by gain * sigmoid(logits). There is one logit per stream, or one for all.
struct Gate {
  Value logits;
  float gain = 1;
};

struct BlockInput {
  Value u;  // the block's input
  Gate write;
};

BlockInput read(Graph& graph, const Connection& connection, Value x);

struct LayerValues {
  Value mlp_input;
  std::vector<Gate> mlp_gates;  // between the MLP's output and `out`
  Value out;
};

// What joins the output of a layer's MLP, before any gate on it.
struct Widening {
  int capacity = 0;  // of a pocket; none without it
  int slot = 0;
  std::optional<Value> added;  // rows that stand in for neurons in training
};

LayerValues forward(Graph& graph, const Layer& layer, Value x, const Widening& widening = {});

}  // namespace silt
