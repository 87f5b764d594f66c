// Folds norms, gates and residual adds into the products beside them.
#pragma once

#include "graph/graph.h"

namespace silt {

// The fused fields of Linear that a backend implements.
struct Fusions {
  bool norm = false;
  bool glu = false;
  bool residual = false;
};

// A value that a second op reads, or that is a result, is never folded away; so this runs after differentiation.
Graph fuse(Graph graph, Fusions fusions);

}  // namespace silt
