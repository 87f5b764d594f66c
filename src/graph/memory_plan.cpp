#include "graph/memory_plan.h"

#include <algorithm>
#include <map>

namespace silt {

MemoryPlan plan_memory(const Graph& graph, Capacity capacity) {
  constexpr int64_t alignment = 64;
  const size_t forever = graph.ops.size();
  std::vector<Operands> steps;
  std::vector<size_t> last_use(graph.shapes.size());
  for (const Op& op : graph.ops) {
    const Operands& step = steps.emplace_back(operands(op));
    for (const Value value : step.reads) last_use[value.id] = steps.size() - 1;
    for (const Value value : step.writes) last_use[value.id] = steps.size() - 1;
  }
  for (const Value value : graph.results) last_use[value.id] = forever;

  struct Allocation {
    int64_t end;
    size_t last_use;
  };
  std::map<int64_t, Allocation> live;  // by offset
  MemoryPlan plan{.offsets = std::vector<int64_t>(graph.shapes.size())};
  const auto place = [&](Value value) {
    const int64_t elements = int64_t{std::max(1, capacity.of(graph.shape(value).rows))} * graph.width(value);
    const int64_t size = (elements + alignment - 1) / alignment * alignment;
    int64_t offset = 0;
    for (const auto& [start, allocation] : live) {
      if (offset + size <= start) break;
      offset = allocation.end;
    }
    live[offset] = {offset + size, last_use[value.id]};
    plan.offsets[value.id] = offset;
    plan.size = std::max(plan.size, offset + size);
  };

  std::ranges::for_each(graph.inputs, place);
  for (const Op& op : graph.ops) {
    if (const auto* ngrams = std::get_if<EmbedNgrams>(&op)) place(ngrams->out);
  }
  for (size_t index = 0; index < steps.size(); ++index) {
    if (!std::holds_alternative<EmbedNgrams>(graph.ops[index])) std::ranges::for_each(steps[index].writes, place);
    std::erase_if(live, [&](const auto& entry) { return entry.second.last_use <= index; });
  }
  return plan;
}

}  // namespace silt
