// The op suite: shapes for which a chain uses split-K, fuses a WriteStreams into a matmul, and routes experts.
#include "backend/testing/qwen4_ops.h"
#include "backend/testing/suite.h"
#include "base/error.h"

namespace silt::testing {
namespace {

constexpr int chained_vocabulary = 32;

Value hyper_connected_mlp(Rig& rig, Value x, int streams) {
  constexpr int hidden = 256;
  Graph& graph = rig.graph;
  const int all = graph.width(x);
  const int width = all / streams;
  const Value normed = graph.stream_norm(x, rig.norm(all), streams);
  const auto low = graph.linear(normed, {{rig.matrix(Type::q4_k, 320, all)}, {rig.matrix(Type::f32, streams, all)}});
  const Value gates = graph.linear(graph.silu(low[0]), rig.matrix(Type::q5_0, all, 320));
  const auto parts = graph.linear(graph.read_streams(normed, gates, streams),
                                  {{rig.matrix(Type::q4_k, hidden, width)}, {rig.matrix(Type::q4_k, hidden, width)}});
  const Value y = graph.linear(graph.glu(parts[0], parts[1]), rig.matrix(Type::q6_k, width, hidden));
  return graph.write_streams({x, low[1], 2, y, streams});
}

// Every batch starts with the same token, whose result must be bit-identical.
void decode_in_any_batch(Rig& rig) {
  rig.compile({20, 1});
  for (const int rows : {1, 3, 8, 9, 20, 1}) {
    std::vector<int32_t> tokens = rig.tokens(rows, chained_vocabulary);
    tokens[0] = 0;
    rig.run({Role::decode, std::vector<Span>(rows, {.rows = 1}), tokens});
    if (rig.backend.name() != "cuda") continue;
    const Floats& alone = rig.records.front();
    EXPECT_TRUE(std::equal(alone.begin(), alone.end(), rig.records.back().begin())) << rows << " rows";
  }
}

TEST_P(Ops, ChainsHyperConnections) {
  if (backend().name() != "cuda") GTEST_SKIP() << "only CUDA has chains";
  for (const auto& [streams, width] : {std::tuple{4, 512}, {2, 5120}, {3, 256}}) {
    check(text("{} streams", streams), unrounded_limit, [&](Rig& rig) {
      const Value embedded = rig.graph.embed(rig.matrix(Type::q8_0, chained_vocabulary, width, Use::gather));
      Value x = rig.graph.write_streams({.y = embedded, .streams = streams});
      for (int layer = 0; layer < (streams == 2 ? 2 : 3); ++layer) x = hyper_connected_mlp(rig, x, streams);
      rig.graph.result(x);
      decode_in_any_batch(rig);
    });
  }
}

Value mixture_of_experts(Rig& rig, Value x, const ExpertsShape& shape, Type type, bool has_shared) {
  Graph& graph = rig.graph;
  Experts op = random_experts(rig, shape, type);
  op.x = graph.rms_norm(x, rig.norm(shape.width));
  const auto logits =
      graph.linear(op.x, {{rig.matrix(Type::f32, shape.count, shape.width)}, {rig.matrix(Type::f32, 1, shape.width)}});
  op.logits = logits[0];
  op.residual = x;
  if (!has_shared) return graph.experts(op);
  const auto parts = graph.linear(op.x, {{rig.matrix(type, 256, shape.width)}, {rig.matrix(type, 256, shape.width)}});
  const Value y = graph.linear(graph.glu(parts[0], parts[1]), rig.matrix(type, shape.width, 256));
  op.residual = graph.write_streams({x, logits[1], 1, y, 1});
  return graph.experts(op);
}

TEST_P(Ops, ChainsExperts) {
  if (backend().name() != "cuda") GTEST_SKIP() << "only CUDA has chains";
  for (const auto& [shape, type, has_shared] : {std::tuple{ExpertsShape{16, 8, 256, 768}, Type::q4_k, true},
                                                {{8, 3, 2304, 256, true, false}, Type::q6_k, true},
                                                {{72, 2, 256, 256, true}, Type::bf16, false}}) {
    check(text("{} experts", shape.count), unrounded_limit, [&](Rig& rig) {
      Value x = rig.graph.embed(rig.matrix(Type::q8_0, chained_vocabulary, shape.width, Use::gather));
      for (int layer = 0; layer < 2; ++layer) {
        x = rig.graph.linear(x, rig.matrix(type, shape.width, shape.width));
        x = mixture_of_experts(rig, x, shape, type, has_shared);
      }
      rig.graph.result(x);
      decode_in_any_batch(rig);
    });
  }
}

TEST_P(Ops, ChainsSplitKMatmuls) {
  if (backend().name() != "cuda") GTEST_SKIP() << "only CUDA has chains";
  check("long rows", unrounded_limit, [](Rig& rig) {
    Graph& graph = rig.graph;
    Value x = graph.embed(rig.matrix(Type::q8_0, chained_vocabulary, 256, Use::gather));
    for (const Type type : {Type::q4_k, Type::bf16}) {
      const Value wide = graph.linear(graph.rms_norm(x, rig.norm(256)), rig.matrix(type, 17408, 256));
      x = graph.add(x, graph.linear(wide, rig.matrix(type, 256, 17408)));
    }
    graph.result(x);
    decode_in_any_batch(rig);
  });
}

}  // namespace
}  // namespace silt::testing
