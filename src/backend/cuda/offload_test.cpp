// Weights and states in host memory against the same on the GPU.
#include "backend/devices.h"
#include "backend/testing/qwen4_ops.h"
#include "backend/testing/suite.h"
#include "graph/backward.h"

namespace silt::testing {
namespace {

using OffloadScenario = std::function<void(Rig&)>;

std::vector<Floats> records_with(std::optional<Offload> offload, const OffloadScenario& scenario) {
  const auto backend = open_backend("cuda", {.threads = 2});
  Rig rig(*backend);
  rig.offload = offload;
  scenario(rig);
  return std::move(rig.records);
}

// Each choice of kernels: chains, split-K and cuBLAS; for experts, GEMV and the grouped GEMM.
void run_every_size(Rig& rig) {
  rig.compile({200, 1});
  auto& sequence = rig.sequence();
  for (const auto& [role, rows] : {std::pair{Role::prefill, 200},
                                   {Role::prefill, 5},
                                   {Role::prefill, 40},
                                   {Role::decode, 1},
                                   {Role::decode, 1},
                                   {Role::decode, 3},
                                   {Role::decode, 20},
                                   {Role::decode, 1}}) {
    rig.run({role, {rig.extend(sequence, rows)}, rig.tokens(rows, 100)});
  }
}

void run_hybrid(Rig& rig) {
  const Value x = rig.graph.embed(rig.matrix(Type::q4_k, 100, 512, Use::gather));
  rig.graph.result(rig.hybrid_layers(rig.hybrid_layers(x, Type::q4_k), Type::q6_k));
  run_every_size(rig);
}

void run_backward(Rig& rig, Value x, Value out) {
  Graph& graph = rig.graph;
  graph.result(differentiate(graph, x, out, graph.input(graph.width(out))));
  if (rig.offload == Offload::experts) rig.backend.cache_experts(graph, 0);
  rig.compile({90, 1});
  for (const int rows : {90, 4}) rig.run({.spans = {rig.peek(rig.sequence(), rows)}});
}

// Layers of different types and layouts, which share the slots.
Value mixed_experts(Rig& rig, Value x) {
  for (const auto& [shape, type] : {std::pair{ExpertsShape{24, 3, 512, 256}, Type::q4_k},
                                    {{24, 3, 512, 256, true}, Type::q6_k},
                                    {{10, 2, 512, 96}, Type::bf16}}) {
    Experts op = random_experts(rig, shape, type);
    op.x = rig.graph.rms_norm(x, rig.norm(shape.width));
    op.logits = rig.graph.input(shape.count);
    op.residual = x;
    x = rig.graph.experts(op);
  }
  return x;
}

TEST_P(Ops, StreamsWeightsAndSpillsStatesWithoutChangingABit) {
  if (backend().name() != "cuda") GTEST_SKIP() << "only CUDA offloads";
  const std::vector<Floats> resident = records_with({}, run_hybrid);
  EXPECT_TRUE(records_with(Offload::streamed, run_hybrid) == resident);
  EXPECT_TRUE(records_with({}, [](Rig& rig) {
                rig.has_states_on_host = true;
                run_hybrid(rig);
              }) == resident);
  const OffloadScenario backward = [](Rig& rig) {
    const Value x = rig.graph.input(512);
    run_backward(rig, x, rig.hybrid_layers(x, Type::q4_k));
  };
  EXPECT_TRUE(records_with(Offload::cpu, backward) == records_with({}, backward));
}

TEST_P(Ops, DecodesOffloadedMatmulsOnTheCpu) {
  if (backend().name() != "cuda") GTEST_SKIP() << "only CUDA offloads";
  const std::vector<Floats> resident = records_with({}, run_hybrid);
  const std::vector<Floats> split = records_with(Offload::cpu, run_hybrid);
  constexpr size_t prefills = 3;
  constexpr double limit = 4 * unrounded_limit;  // sixteen matmuls in a row quantise their inputs
  for (size_t record = 0; record < resident.size(); ++record) {
    EXPECT_EQ(split[record] == resident[record], record < prefills) << record;
    EXPECT_LE(relative_error(split[record], resident[record]), limit) << record;
  }
}

TEST_P(Ops, CachesExpertsWithoutChangingABit) {
  if (backend().name() != "cuda") GTEST_SKIP() << "only CUDA offloads";
  for (const size_t bytes : {size_t{0}, size_t{14'000'000}, size_t{1'000'000'000}}) {
    ExpertLookups lookups;
    const OffloadScenario forward = [&](Rig& rig) {
      rig.graph.result(mixed_experts(rig, rig.graph.input(512)));
      if (rig.offload) rig.backend.cache_experts(rig.graph, bytes);
      run_every_size(rig);
      for (int step = 0; step < 40; ++step) rig.run({Role::decode, {{.rows = 1}}});
      lookups = rig.backend.expert_lookups();
    };
    const std::vector<Floats> resident = records_with({}, forward);
    EXPECT_TRUE(records_with(Offload::experts, forward) == resident) << bytes;
    constexpr uint64_t all_experts = 58;
    EXPECT_GT(lookups.hits, 0U) << bytes;
    EXPECT_EQ(lookups.misses == all_experts, bytes == 1'000'000'000) << bytes << ": " << lookups.misses;
  }
  const OffloadScenario backward = [](Rig& rig) {
    const Value x = rig.graph.input(512);
    run_backward(rig, x, mixed_experts(rig, x));
  };
  EXPECT_TRUE(records_with(Offload::experts, backward) == records_with({}, backward));
}

}  // namespace
}  // namespace silt::testing
