// The op suite: the loss and each backward op against the reference.
#include "graph/backward.h"

#include "backend/testing/suite.h"
#include "base/error.h"

namespace silt::testing {
namespace {

// Records the gradient of each input of the graph, for a random gradient of `out`.
void record_gradients(Graph& graph, Value out) {
  const std::vector<Value> inputs = graph.inputs;
  const Value d_out = graph.input(graph.width(out), graph.shape(out).rows);
  for (const Value input : inputs) graph.result(differentiate(graph, input, out, d_out));
}

// Spans from the start of a sequence and from frozen prefixes, one of them across pages and chunks.
void run_from_prefixes(Rig& rig) {
  rig.compile({110, 4});
  auto& a = rig.sequence();
  auto& b = rig.sequence();
  const Batch prefixes{Role::prefill, {rig.extend(a, 50), rig.extend(b, 2)}};
  rig.run(prefixes);
  rig.records.clear();
  rig.run({.spans = {rig.peek(a, 83), rig.peek(rig.sequence(), 17), rig.peek(b, 2)}, .outputs = {40, 82, 99, 101}});
}

TEST_P(Ops, MultipliesGradientsByEveryType) {
  for (const TypeInfo& type : all_types) {
    for (const auto inputs : {Rig::Inputs::exact, Rig::Inputs::normal}) {
      const bool exact = inputs == Rig::Inputs::exact;
      check(text("{}, exact inputs: {}", type.name, exact), exact ? rounded_limit : unrounded_limit, [&](Rig& rig) {
        const int columns = 256 + std::max(type.block_elements, 32);
        const int rows = exact ? 96 : 83;
        const int more_rows = exact ? 32 : 6;
        rig.inputs = inputs;
        rig.input_scale = 0x1p-22F;
        const LinearBackward op{{{rig.matrix(type.type, rows, columns, Use::gather_and_matmul), rig.graph.input(rows)},
                                 {rig.matrix(Type::q8_0, more_rows, columns), rig.graph.input(more_rows)}},
                                rig.graph.result(rig.graph.make_value({Rows::tokens, columns}))};
        rig.graph.ops.emplace_back(op);
        rig.compile({70, 1});
        for (const int count : {1, 70}) rig.run({Role::prefill, {{.rows = count}}});
      });
    }
  }
}

TEST_P(Ops, DifferentiatesNormsGatesAndSelection) {
  check("rows", rounded_limit, [](Rig& rig) {
    Graph& graph = rig.graph;
    const Value a = graph.input(96);
    const Value b = graph.input(96);
    record_gradients(graph, graph.select(graph.add(a, graph.glu(graph.rms_norm(a, rig.norm(96)), b))));
    run_from_prefixes(rig);
  });
}

TEST_P(Ops, DifferentiatesAttention) {
  for (const AttentionShape& shape :
       {AttentionShape{6, 1, 256, 64, true, true}, AttentionShape{6, 2, 64, 64, false, false, RopePairs::adjacent},
        AttentionShape{2, 2, 80, 32, false, true}}) {
    check(text("head size {}", shape.head_size), rounded_limit, [&](Rig& rig) {
      rig.graph.state.page = int64_t{2} * page_tokens * 32;  // as if another layer came first
      record_gradients(rig.graph, rig.graph.attention(rig.attention_on_inputs(shape)));
      run_from_prefixes(rig);
    });
  }
}

TEST_P(Ops, DifferentiatesTheDeltaRule) {
  for (const DeltaNetShape& shape :
       {DeltaNetShape{1, 3, 128, 128, HeadOrder::grouped}, DeltaNetShape{2, 6, 32, 48, HeadOrder::tiled},
        DeltaNetShape{2, 4, 16, 16, HeadOrder::grouped}}) {
    check(text("{} value heads", shape.value_heads), rounded_limit, [&](Rig& rig) {
      rig.graph.state.recurrent = 400;  // as if another layer came first
      record_gradients(rig.graph, rig.graph.delta_net(rig.delta_net_on_inputs(shape)));
      run_from_prefixes(rig);
    });
  }
}

TEST_P(Ops, DifferentiatesWholeLayers) {
  check("layers", unrounded_limit, [](Rig& rig) {
    record_gradients(rig.graph, rig.graph.select(rig.hybrid_layers(rig.graph.input(256), Type::f16)));
    run_from_prefixes(rig);
  });
}

TEST_P(Ops, ComputesCrossEntropy) {
  check("loss", rounded_limit, [](Rig& rig) {
    rig.input_scale = 4;
    const CrossEntropy loss = rig.graph.cross_entropy(rig.graph.input(5003, Rows::outputs), 4990);
    rig.graph.result(loss.loss);
    rig.graph.result(loss.gradient);
    rig.compile({3, 3});
    const std::vector<Target::Entry> one{{4989, 1}};
    const std::vector<Target::Entry> some{{7, 0.5F}, {0, 0.2F}, {3000, 0.05F}};
    rig.run({.spans = {{.rows = 3}}, .outputs = {0, 1, 2}, .targets = {{one, 0, 0.3F}, {some, 0.25F, 2}, {one, 0, 1}}});
  });
}

}  // namespace
}  // namespace silt::testing
