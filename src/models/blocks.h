// The parts of a decoder layer: their weights, and their forward pass.
#pragma once

#include <variant>

#include "graph/graph.h"
#include "models/weights.h"

namespace silt {

struct AttentionBlock {
  std::vector<Linear::Segment> qkv;
  Attention op;
  Linear::Segment out;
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

struct Layer {
  Norm mixer_norm;
  std::variant<AttentionBlock, DeltaNetBlock> mixer;
  Norm mlp_norm;
  Mlp mlp;
};

// These have the same names in every architecture. `op` holds the attention's dimensions and norms.
AttentionBlock load_attention(Weights& weights, const Attention& op);
Mlp load_mlp(Weights& weights);

struct LayerValues {
  Value mixed;  // the residual stream that the MLP's norm reads
  Value out;
};

LayerValues forward(Graph& graph, const Layer& layer, Value x);

}  // namespace silt
