// Derives the backward pass from a forward graph.
#pragma once

#include "graph/graph.h"

namespace silt {

// Given d_out, the gradient of a loss by `out`, appends the ops that carry it back to `x`, and returns the gradient
// by `x`. Only the ops between the two are differentiated. The graph must not be fused yet.
Value differentiate(Graph& graph, Value x, Value out, Value d_out);

}  // namespace silt
