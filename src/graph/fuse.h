// Operator fusion: folds norms, gates and residual adds into the neighbouring matmuls.
#pragma once

#include "graph/graph.h"

namespace silt {

// The fused fields that a backend implements.
struct Fusions {
  bool norm = false;
  bool glu = false;
  bool residual = false;
  bool experts = false;  // Experts::norm; the matmuls that share its input then get that norm as well
  bool streams = false;  // those of ReadStreams and WriteStreams
};

// A value that is a result, or that an op outside the fusion reads, is never fused away. Run this after
// differentiation, so that the activations of the backward pass survive.
Graph fuse(Graph graph, Fusions fusions);

}  // namespace silt
