// Static memory planning: first-fit placement of a graph's values in one arena, reusing memory by liveness.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/graph.h"

namespace silt {

// A program's maximum batch size, in rows.
struct Capacity {
  int tokens = 0;
  int outputs = 0;
  int decode_rows = INT32_MAX;  // a bound on decode batches, if it is lower than `tokens`

  int of(Rows rows) const { return rows == Rows::tokens ? tokens : outputs; }
};

// In elements. An op's outputs never alias its inputs.
struct MemoryPlan {
  std::vector<int64_t> offsets;  // by Value::id; multiples of 64
  int64_t size = 0;
};

MemoryPlan plan_memory(const Graph& graph, Capacity capacity);

}  // namespace silt
