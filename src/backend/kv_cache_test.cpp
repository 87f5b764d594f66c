// The 8-bit KV cache against the same backend's F16 one.
#include "backend/cpu/cpu_backend.h"
#include "backend/devices.h"
#include "backend/testing/suite.h"
#include "graph/backward.h"

namespace silt::testing {
namespace {

// Prefill and decode across pages, and then the backward pass from that prefix.
std::vector<Floats> attend_with(Backend& backend, const AttentionShape& shape, bool backward) {
  Rig rig(backend);
  Graph& graph = rig.graph;
  graph.state.page = int64_t{2} * page_tokens * 32;  // as if another layer came first
  const Attention op = rig.attention_on_inputs(shape);
  const Value out = graph.result(graph.attention(op));
  if (backward) graph.result(differentiate(graph, op.q, out, graph.input(graph.width(out))));
  rig.compile({130, 1});
  auto& sequence = rig.sequence();
  for (const int rows : {125, 1, 4, 130, 1}) {
    rig.run({rows < 10 && !backward ? Role::decode : Role::prefill, {rig.extend(sequence, rows)}});
  }
  return std::move(rig.records);
}

TEST_P(Ops, AttendsWithAnEightBitCache) {
  const std::string name = backend().name();
  if (name != "cpu" && name != "cuda") GTEST_SKIP() << "it has no such cache";
  const auto narrow = name == "cpu" ? make_cpu_backend(2, GetParam().substr(4), Residence::memory, Type::q8_0)
                                    : open_backend(name, {.kv_type = Type::q8_0});
  EXPECT_EQ(narrow->state_bytes(StateKind::page, {.page = 3200}), 3400U);
  constexpr double limit = 0.02;  // rounding 32 normal numbers to 8 bits errs by 0.0054, for keys and for values
  for (const AttentionShape& shape :
       {AttentionShape{2, 1, 256, 64, true, true}, {2, 2, 96, 32, false, true}, {4, 2, 32, 32, false, false}}) {
    for (const bool backward : {false, true}) {
      const std::vector<Floats> found = attend_with(*narrow, shape, backward);
      const std::vector<Floats> expected = attend_with(backend(), shape, backward);
      for (size_t record = 0; record < expected.size(); ++record) {
        const double error = relative_error(found[record], expected[record]);
        EXPECT_TRUE(error > 0 && error < limit) << shape.head_size << ", record " << record << ": " << error;
      }
    }
  }
}

}  // namespace
}  // namespace silt::testing
