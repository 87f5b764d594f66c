// Folds norms, gates and residual adds into the products beside them.
#pragma once

#include "graph/graph.h"

namespace silt {

// The fused fields that a backend implements.
struct Fusions {
  bool norm = false;
  bool glu = false;
  bool residual = false;
  bool experts = false;  // Experts::norm; the products beside it then get that norm as well
  bool streams = false;  // those of ReadStreams and WriteStreams
};

// A value that an op outside the fold reads, or that is a result, is never folded away; so this runs after
// differentiation.
Graph fuse(Graph graph, Fusions fusions);

}  // namespace silt
