// Places a graph's values in one arena, reusing the room of those that no later op reads.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/graph.h"

namespace silt {

// The most rows that a program is given at once.
struct Capacity {
  int tokens = 0;
  int outputs = 0;

  int of(Rows rows) const { return rows == Rows::tokens ? tokens : outputs; }
};

// In elements. No value that an op writes overlaps one that it reads.
struct MemoryPlan {
  std::vector<int64_t> offsets;  // by Value::id; multiples of 64
  int64_t size = 0;
};

MemoryPlan plan_memory(const Graph& graph, Capacity capacity);

}  // namespace silt
