#include "backend/cpu/cpu_backend.h"

#include <gmock/gmock.h>

#include "backend/devices.h"
#include "backend/testing/qwen4_ops.h"
#include "backend/testing/rig.h"
#include "base/error.h"
#include "graph/backward.h"

namespace silt::testing {
namespace {

// The last token lies in the second chunk of attention. It is run with the others, or else alone.
std::vector<Floats> run_layers(const std::string& target, int threads, Type type, bool last_alone) {
  constexpr int tokens = 270;
  const auto backend = make_cpu_backend(threads, target);
  Rig rig(*backend);
  Graph& graph = rig.graph;
  graph.result(graph.select(rig.hybrid_layers(graph.embed(rig.matrix(type, 50, 256, Use::gather)), type)));
  rig.compile({tokens, 1});
  auto prompt = rig.tokens(tokens, 50);
  auto& sequence = rig.sequence();
  if (last_alone) {
    rig.run({Role::prefill, {rig.extend(sequence, tokens - 1)}, {prompt.begin(), prompt.end() - 1}});
    rig.records.clear();
    prompt = {prompt.back()};
  }
  const auto rows = static_cast<int>(prompt.size());
  rig.run({last_alone ? Role::decode : Role::prefill, {rig.extend(sequence, rows)}, prompt, {rows - 1}});
  return rig.records;
}

std::vector<Floats> run_gradient(const std::string& target, int threads) {
  const auto backend = make_cpu_backend(threads, target);
  Rig rig(*backend);
  const Value x = rig.graph.input(256);
  const Value out = rig.hybrid_layers(x, Type::q4_k);
  rig.graph.result(differentiate(rig.graph, x, out, rig.graph.input(256)));
  rig.compile({40, 1});
  rig.run({Role::prefill, {rig.peek(rig.sequence(), 29), rig.peek(rig.sequence(), 11)}});
  return rig.records;
}

TEST(CpuBackend, GivesTheSameBitsOnAnyNumberOfThreadsAndInEitherRole) {
  for (const std::string& target : cpu_targets()) {
    for (const Type type : {Type::q5_k, Type::q8_0, Type::f16}) {
      EXPECT_TRUE(run_layers(target, 1, type, false) == run_layers(target, 5, type, true))
          << target << " " << info(type).name;
    }
    EXPECT_TRUE(run_gradient(target, 1) == run_gradient(target, 5)) << target;
  }
}

// The head's 1,070 rows end within a panel, and are also gathered from.
std::vector<Floats> run_mixture(const std::string& target, Type type, Residence residence) {
  const auto backend = make_cpu_backend(2, target, residence);
  Rig rig(*backend);
  Graph& graph = rig.graph;
  const Weight* table = rig.matrix(type, 1070, 256, Use::gather_and_matmul);
  Experts experts = random_experts(rig, {4, 2, 256, 256}, type);
  experts.x = rig.hybrid_layers(graph.embed(table), type);
  experts.logits = graph.input(4);
  graph.result(graph.linear(graph.experts(experts), table));
  rig.compile({40, 1});
  auto& sequence = rig.sequence();
  rig.run({Role::prefill, {rig.extend(sequence, 40)}, rig.tokens(40, 1070)});
  rig.run({Role::decode, {rig.extend(sequence, 1)}, {1069}});
  return rig.records;
}

TEST(CpuBackend, GivesTheSameBitsWithWeightsLeftInTheirFile) {
  for (const std::string& target : cpu_targets()) {
    for (const Type type : {Type::q4_k, Type::q6_k, Type::q5_0, Type::bf16, Type::f32}) {
      EXPECT_TRUE(run_mixture(target, type, Residence::file) == run_mixture(target, type, Residence::memory))
          << target << " " << info(type).name;
    }
  }
}

TEST(CpuBackend, LeavesWeightsInTheirFileOnRequest) {
  EXPECT_FALSE(open_backend("cpu", {})->traits().weights_in_file);
  EXPECT_TRUE(open_backend("cpu", {.weights_in_file = true})->traits().weights_in_file);
  EXPECT_FALSE(open_backend("reference", {.weights_in_file = true})->traits().weights_in_file);
}

TEST(CpuBackend, NamesItsTargetsWhenAskedForAnother) {
  EXPECT_THAT([] { make_cpu_backend(1, "mmx"); },
              ::testing::ThrowsMessage<Error>(::testing::ContainsRegex("'mmx'.*" + cpu_targets().front())));
}

}  // namespace
}  // namespace silt::testing
