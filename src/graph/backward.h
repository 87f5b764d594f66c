// Reverse-mode automatic differentiation, as a transformation of the graph.
#pragma once

#include "graph/graph.h"

namespace silt {

// Given d_out, the gradient of a loss with respect to `out`, appends the backward ops and returns the gradient with
// respect to `x`. Only the ops between the two are differentiated. The graph must not be fused yet.
Value differentiate(Graph& graph, Value x, Value out, Value d_out);

}  // namespace silt
