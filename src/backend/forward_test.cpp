// The op suite: each forward op against the reference.
#include "backend/testing/suite.h"
#include "base/error.h"

namespace silt::testing {
namespace {

// Decode and prefill batches of sizes on both sides of the usual tile edges.
void run_many_sizes(Rig& rig) {
  rig.compile({300, 300});
  for (const int rows : {1, 1, 3, 8, 17, 32}) rig.run({Role::decode, std::vector<Span>(rows, {.rows = 1})});
  for (const int rows : {1, 45, 300}) rig.run({Role::prefill, {{.rows = rows}}});
}

// Sequences that start together, are continued at odd positions, and are then decoded side by side.
void run_sequences(Rig& rig) {
  rig.compile({300, 1});
  auto& a = rig.sequence();
  auto& b = rig.sequence();
  auto& c = rig.sequence();
  rig.run({Role::prefill, {rig.extend(a, 70), rig.extend(b, 1), rig.extend(c, 2)}});
  rig.run({Role::prefill, {rig.extend(a, 201)}});
  rig.run({Role::prefill, {rig.extend(b, 61), rig.peek(a, 9)}});
  for (int step = 0; step < 3; ++step) rig.run({Role::decode, {rig.extend(a, 1), rig.extend(b, 1), rig.extend(c, 1)}});
  rig.run({Role::decode, {rig.peek(c, 4), rig.extend(a, 3), rig.extend(rig.sequence(), 1)}});
  rig.run({Role::decode, {rig.extend(c, 1)}});
}

TEST_P(Ops, EmbedsEveryType) {
  for (const TypeInfo& type : all_types) {
    check(std::string(type.name), rounded_limit, [&](Rig& rig) {
      for (const Use use : {Use::gather, Use::gather_and_matmul}) {
        const int columns = type.block_elements == 256 ? 512 : 3 * std::max(type.block_elements, 32);
        rig.graph.result(rig.graph.embed(rig.matrix(type.type, 37, columns, use)));
      }
      rig.compile({40, 1});
      rig.run({Role::prefill, {{.rows = 40}}, rig.tokens(40, 37)});
      rig.run({Role::decode, {{.rows = 1}, {.rows = 1}}, {36, 0}});
    });
  }
}

TEST_P(Ops, MultipliesEveryType) {
  for (const TypeInfo& type : all_types) {
    for (const auto inputs : {Rig::Inputs::exact, Rig::Inputs::normal}) {
      const bool exact = inputs == Rig::Inputs::exact;
      check(text("{}, exact inputs: {}", type.name, exact), exact ? rounded_limit : unrounded_limit, [&](Rig& rig) {
        const int columns = type.block_elements == 256 ? 768 : 256 + std::max(type.block_elements, 32);
        rig.inputs = inputs;
        rig.graph.result(rig.graph.linear(rig.graph.input(columns), rig.matrix(type.type, 83, columns)));
        run_many_sizes(rig);
      });
    }
  }
}

TEST_P(Ops, MultipliesLongRowsAndTallMatrices) {
  for (const auto& [rows, columns] : {std::pair{48, 17408}, std::pair{4500, 256}}) {
    for (const Type type : {Type::q4_k, Type::q6_k, Type::bf16}) {
      check(text("{} of {} by {}", info(type).name, rows, columns), rounded_limit, [&](Rig& rig) {
        rig.inputs = Rig::Inputs::exact;
        rig.graph.result(rig.graph.linear(rig.graph.input(columns), rig.matrix(type, rows, columns)));
        rig.compile({20, 1});
        for (const int count : {1, 9}) rig.run({Role::decode, std::vector<Span>(count, {.rows = 1})});
        rig.run({Role::prefill, {{.rows = 20}}});
      });
    }
  }
}

TEST_P(Ops, MultipliesActivationsOutsideTheRangeOfF16) {
  for (const float scale : {0x1p17F, 0x1p-22F}) {
    for (const Type type : {Type::q4_k, Type::f16, Type::bf16}) {
      check(text("{} times {}", info(type).name, scale), rounded_limit, [&](Rig& rig) {
        rig.inputs = Rig::Inputs::exact;
        rig.input_scale = scale;
        rig.graph.result(rig.graph.linear(rig.graph.input(256), rig.matrix(type, 32, 256)));
        run_many_sizes(rig);
      });
    }
  }
}

TEST_P(Ops, MultipliesSegmentsOfMixedTypesWithBiases) {
  check("segments", rounded_limit, [](Rig& rig) {
    rig.inputs = Rig::Inputs::exact;
    const std::vector<Linear::Segment> segments{{rig.matrix(Type::q6_k, 96, 256), rig.parameters({96}, -1, 1)},
                                                {rig.matrix(Type::q4_k, 64, 256)},
                                                {rig.matrix(Type::f32, 6, 256), rig.parameters({6}, -1, 1)},
                                                {rig.matrix(Type::q8_0, 48, 256)}};
    for (const Value out : rig.graph.linear(rig.graph.input(256), segments)) rig.graph.result(out);
    run_many_sizes(rig);
  });
}

TEST_P(Ops, FusesNormsGatesAndResiduals) {
  for (const auto& [first, second] :
       {std::pair{Type::q4_k, Type::q4_k}, std::pair{Type::iq4_xs, Type::q5_k}, std::pair{Type::bf16, Type::bf16},
        std::pair{Type::f16, Type::q8_0}, std::pair{Type::iq1_m, Type::iq3_s}}) {
    check(text("{} and {}", info(first).name, info(second).name), unrounded_limit, [&](Rig& rig) {
      Graph& graph = rig.graph;
      const Value x = graph.input(256);
      const Value u = graph.rms_norm(x, rig.norm(256));
      const auto hidden = graph.linear(u, {{rig.matrix(first, 256, 256)}, {rig.matrix(second, 256, 256)}});
      graph.result(graph.add(x, graph.linear(graph.glu(hidden[0], hidden[1]), rig.matrix(second, 256, 256))));
      run_many_sizes(rig);
    });
  }
}

TEST_P(Ops, NormalisesGatesAddsAndSelects) {
  check("rows", rounded_limit, [](Rig& rig) {
    Graph& graph = rig.graph;
    rig.input_scale = 30;
    const Value a = graph.input(96);
    const Value b = graph.input(96);
    graph.result(graph.rms_norm(a, rig.norm(96)));
    graph.result(graph.glu(a, b));
    graph.result(graph.select(graph.result(graph.add(a, b))));
    rig.compile({50, 3});
    rig.run({.role = Role::prefill, .spans = {{.rows = 50}}, .outputs = {0, 17, 49}});
    rig.run({.role = Role::prefill, .spans = {{.rows = 7}}});
    rig.run({.role = Role::decode, .spans = {{.rows = 2}, {.rows = 1}}, .outputs = {1, 2}});
  });
}

TEST_P(Ops, Attends) {
  for (const AttentionShape& shape :
       {AttentionShape{6, 1, 256, 64, true, true}, AttentionShape{4, 2, 128, 128, false, true},
        AttentionShape{6, 2, 64, 64, false, false, RopePairs::adjacent}, AttentionShape{7, 1, 80, 32, false, false},
        AttentionShape{2, 2, 16, 16, true, false}}) {
    for (const double limit : {rounded_limit, unrounded_limit}) {
      check(text("head size {}", shape.head_size), limit, [&](Rig& rig) {
        const Attention first = rig.attention_on_inputs({1, 1, 32, 32, false, false});
        rig.graph.result(rig.graph.attention(first));  // moves the second off the start of the page
        rig.graph.result(rig.graph.attention(rig.attention_on_inputs(shape)));
        run_sequences(rig);
      });
    }
  }
}

// The long past is made of 61 pages, each filled once and listed many times, in random order.
TEST_P(Ops, AttendsAtDepth) {
  for (const int depth : {131072, 262143}) {
    check(text("position {}", depth), rounded_limit, [&](Rig& rig) {
      rig.graph.result(rig.graph.attention(rig.attention_on_inputs({2, 1, 256, 64, true, true})));
      rig.compile({page_tokens, 1});
      std::vector<State*> filled;
      while (filled.size() < 61) {
        auto& page = rig.sequence();
        rig.run({Role::prefill, {rig.extend(page, page_tokens)}});
        filled.push_back(page.pages[0]);
      }
      rig.records.clear();
      auto& deep = rig.sequence();
      for (; deep.length + page_tokens < depth; deep.length += page_tokens) deep.pages.push_back(filled[rig.below(61)]);
      deep.pages.push_back(filled[0]);
      deep.length = depth - 2;
      rig.run({Role::prefill, {rig.extend(deep, 2)}});
      rig.run({Role::decode, {rig.extend(deep, 1)}});
    });
  }
}

TEST_P(Ops, RunsTheDeltaRule) {
  for (const DeltaNetShape& shape :
       {DeltaNetShape{2, 6, 128, 128, HeadOrder::tiled}, DeltaNetShape{2, 4, 128, 128, HeadOrder::grouped},
        DeltaNetShape{3, 3, 32, 48, HeadOrder::grouped}}) {
    check(text("{} value heads", shape.value_heads), rounded_limit, [&](Rig& rig) {
      rig.graph.result(rig.graph.delta_net(rig.delta_net_on_inputs({1, 1, 16, 16, HeadOrder::tiled})));
      rig.graph.result(rig.graph.delta_net(rig.delta_net_on_inputs(shape)));
      run_sequences(rig);
    });
  }
}

TEST_P(Ops, CopiesAndBranchesState) {
  check("state", rounded_limit, [](Rig& rig) {
    rig.graph.result(rig.graph.delta_net(rig.delta_net_on_inputs({1, 2, 32, 32, HeadOrder::tiled})));
    rig.graph.result(rig.graph.attention(rig.attention_on_inputs({2, 1, 64, 64, false, false})));
    rig.compile({40, 1});
    auto& trunk = rig.sequence();
    rig.run({Role::prefill, {rig.extend(trunk, 40)}});
    auto& copied = rig.sequence() = {{rig.allocate(StateKind::page)}, rig.allocate(StateKind::recurrent), 40};
    rig.backend.copy(*trunk.pages[0], *copied.pages[0]);
    rig.backend.copy(*trunk.recurrent, *copied.recurrent);
    for (const Role role : {Role::decode, Role::prefill}) {
      Span moved = rig.extend(trunk, 2);
      moved.state_out = trunk.recurrent = rig.allocate(StateKind::recurrent);
      rig.run({role, {moved, rig.extend(copied, 1)}});
    }
    rig.run({Role::decode, {rig.extend(trunk, 1)}});
  });
}

TEST_P(Ops, EachPocketLayerHasItsOwnRange) {
  check("pocket", 1e-5, [](Rig& rig) {
    Value x = rig.graph.input(96);
    for (int slot = 0; slot < pocket_layers; ++slot)
      x = rig.graph.result(rig.graph.pocket({x, rig.norm(96), x, 40, slot}));
    const Neurons* neurons = rig.neurons(60, 96);
    const NeuronRange few{neurons, 0, 3};
    const NeuronRange many{neurons, 20, 60};
    rig.compile({9, 1});
    for (const Role role : {Role::decode, Role::prefill}) {
      rig.run({role,
               {{.rows = 3, .pocket = {few, many}},
                {.rows = 2, .pocket = {few, NeuronRange{}}},
                {.rows = 4, .pocket = {NeuronRange{}, few}}}});
    }
  });
}

TEST_P(Ops, AddsTheNeuronsThatEachSpanSees) {
  check("pocket", 1e-5, [](Rig& rig) {
    rig.graph.result(rig.graph.pocket({rig.graph.input(96), rig.norm(96), rig.graph.input(96), 300}));
    const Neurons* many = rig.neurons(300, 96);
    const Neurons* few = rig.neurons(4, 96);
    const Neurons* often_shut = rig.neurons(300, 96, 100);
    rig.compile({3600, 1});
    for (const auto& [role, rows] : {std::pair{Role::decode, 1}, std::pair{Role::prefill, 21}}) {
      rig.run({role, {{.rows = rows, .pocket = {often_shut, 0, 300}}, {.rows = 2, .pocket = {often_shut, 1, 299}}}});
      rig.run({role, {{.rows = rows, .pocket = {many, 0, 300}}}});
      rig.run({role, {{.rows = rows, .pocket = {many, 7, 130}}, {.rows = 2}, {.rows = rows, .pocket = {few, 2, 4}}}});
    }
    // So many rows that a GPU's blocks loop over their columns.
    const Neurons* shut = rig.neurons(300, 96, 1e-14F);
    rig.run(
        {Role::prefill, {{.rows = 1800, .pocket = {often_shut, 1, 300}}, {.rows = 1800, .pocket = {shut, 0, 300}}}});
  });
}

}  // namespace
}  // namespace silt::testing
