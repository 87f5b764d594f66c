// The op suite: hyper-connections, n-gram embeddings, sparse attention and experts, forward and backward.
#include "backend/testing/qwen4_ops.h"

#include <algorithm>
#include <numeric>

#include "backend/reference/reference_backend.h"
#include "backend/testing/suite.h"
#include "base/error.h"
#include "graph/backward.h"
#include "graph/selection.h"

namespace silt::testing {
namespace {

// Records `out`, and its gradient by each input of the graph.
void record_with_gradients(Graph& graph, Value out) {
  const std::vector<Value> inputs = graph.inputs;
  const Value d_out = graph.input(graph.width(graph.result(out)), graph.shape(out).rows);
  for (const Value input : inputs) graph.result(differentiate(graph, input, out, d_out));
}

void run_counts(Rig& rig, std::initializer_list<std::pair<Role, int>> batches) {
  rig.compile({200, 1});
  for (const auto& [role, rows] : batches) rig.run({role, {{.rows = rows}}});
}

// Prefills two sequences in parts, and then decodes them, with several rows in some spans.
void run_long_sequences(Rig& rig, int length, int vocabulary = 0) {
  rig.compile({length + 10, 1});
  auto& a = rig.sequence();
  auto& b = rig.sequence();
  const auto step = [&](Role role, int a_rows, int b_rows) {
    rig.run({role,
             {rig.extend(a, a_rows), rig.extend(b, b_rows)},
             rig.tokens(vocabulary > 0 ? a_rows + b_rows : 0, vocabulary)});
  };
  step(Role::prefill, 2, 5);
  step(Role::prefill, length - 5, 1);
  for (const int rows : {1, 1, 6, 1, 12}) step(Role::decode, rows, 2);
}

Value hyper_connection(Rig& rig, Value x, int streams, Type type) {
  Graph& graph = rig.graph;
  const int width = graph.width(x);
  const Value normed = graph.stream_norm(x, rig.norm(width), streams);
  const auto parts =
      graph.linear(normed, {{rig.matrix(Type::f16, 320, width)}, {rig.matrix(Type::f32, streams, width)}});
  const Value gates = graph.linear(graph.silu(parts[0]), rig.matrix(type, width, 320));
  return graph.write_streams({x, parts[1], 2, graph.read_streams(normed, gates, streams), streams});
}

TEST_P(Ops, ReadsAndWritesStreams) {
  for (const auto& [streams, width, type] :
       {std::tuple{4, 1312, Type::q4_0}, {3, 96, Type::bf16}, {8, 32, Type::q8_0}}) {
    check(text("{} streams", streams), unrounded_limit, [&](Rig& rig) {
      const Value x = rig.graph.write_streams({.y = rig.graph.input(width), .streams = streams});
      rig.graph.result(hyper_connection(rig, hyper_connection(rig, x, streams, type), streams, type));
      run_counts(rig, {{Role::decode, 1}, {Role::decode, 11}, {Role::prefill, streams == 4 ? 3 : 170}});
    });
  }
}

TEST_P(Ops, DifferentiatesStreams) {
  check("streams", rounded_limit, [](Rig& rig) {
    Graph& graph = rig.graph;
    const Value x = graph.input(3 * 1056);
    const Value u = graph.read_streams(graph.stream_norm(x, rig.norm(3 * 1056), 3), graph.input(3 * 1056), 3);
    record_with_gradients(graph, graph.write_streams({x, graph.input(3), 2, graph.silu(u), 3}));
    run_counts(rig, {{Role::prefill, 9}});
  });
}

TEST_P(Ops, EmbedsMatchesAndConvolvesNgrams) {
  const NgramTable table = random_ngram_table(3);
  check("n-grams", rounded_limit, [&](Rig& rig) {
    Graph& graph = rig.graph;
    graph.state.recurrent = 400;  // as if another layer came first
    graph.result(graph.match_streams(graph.input(2 * 288), graph.input(2 * 288), 2));
    const Value embedded = graph.result(graph.embed_ngrams(&table, table.width()));
    graph.result(graph.dilated_convolution({embedded, rig.parameters({32, 4}, -1, 1), 4, 3}));
    run_long_sequences(rig, 70, 8);
  });
}

TEST_P(Ops, GatesTheDeltaRuleWithASigmoid) {
  for (const bool backward : {false, true}) {
    check(backward ? "backward" : "forward", rounded_limit, [&](Rig& rig) {
      DeltaNet op = rig.delta_net_on_inputs({1, 2, 128, 128, HeadOrder::grouped});
      op.sigmoid_gate = true;
      const Value out = rig.graph.delta_net(op);
      if (backward) {
        record_with_gradients(rig.graph, out);
        return run_counts(rig, {{Role::prefill, 20}});
      }
      rig.graph.result(out);
      run_long_sequences(rig, 20);
    });
  }
}

Value experts_on_inputs(Rig& rig, const ExpertsShape& shape, Type type) {
  Experts op = random_experts(rig, shape, type);
  op.x = rig.graph.input(shape.width);
  if (shape.normalized) op.x = rig.graph.rms_norm(op.x, rig.norm(shape.width));
  op.logits = rig.graph.input(shape.count);
  if (shape.fused) op.residual = rig.graph.input(shape.width);
  const Value out = rig.graph.experts(op);
  rig.graph.result(std::get<Experts>(rig.graph.ops.back()).choices);
  return out;
}

// Three matmuls in a row may each quantise their input.
constexpr double experts_limit = 2 * unrounded_limit;

TEST_P(Ops, MixesExperts) {
  for (const auto& [shape, type, rows] : {std::tuple{ExpertsShape{6, 2, 512, 256}, Type::q4_k, 110},
                                          {{5, 3, 256, 96, true, false}, Type::q6_k, 20},
                                          {{300, 10, 32, 32, true}, Type::bf16, 170},
                                          {{2, 2, 288, 288}, Type::q5_1, 9},
                                          {{3, 2, 256, 256}, Type::iq2_s, 9}}) {
    check(text("{} experts", shape.count), is_packed(type) ? experts_limit : rounded_limit, [&](Rig& rig) {
      rig.graph.result(experts_on_inputs(rig, shape, type));
      run_counts(rig, {{Role::decode, 1}, {Role::decode, 3}, {Role::decode, 20}, {Role::prefill, rows}});
    });
  }
}

TEST_P(Ops, DifferentiatesExperts) {
  for (const auto& [shape, type] : {std::pair{ExpertsShape{6, 2, 512, 256}, Type::q4_k},
                                    {{40, 3, 288, 96, true, false}, Type::f16},
                                    {{3, 2, 64, 288, true}, Type::bf16},
                                    {{2, 1, 256, 256}, Type::iq3_xxs}}) {
    check(text("{} experts", shape.count), is_packed(type) ? experts_limit : rounded_limit, [&](Rig& rig) {
      record_with_gradients(rig.graph, experts_on_inputs(rig, shape, type));
      run_counts(rig, {{Role::prefill, shape.count == 3 ? 70 : 12}});
    });
  }
}

std::vector<Floats> selections(Backend& backend, int heads, int head_size, int block_tokens, int budget, int length) {
  Rig rig(backend);
  rig.graph.state.page = int64_t{2} * page_tokens * 32;  // as if another layer came first
  SelectBlocks op = random_indexer(rig, heads, head_size, block_tokens, budget);
  op.q = rig.graph.input(heads * head_size);
  op.k = rig.graph.input(head_size);
  rig.graph.result(rig.graph.select_blocks(op));
  run_long_sequences(rig, length);
  return rig.records;
}

// With one head, half of the scores tie at 0. Rounding may settle a near-tie otherwise, but seldom.
TEST_P(Ops, SelectsTheBestBlocksAndTheEarliestAmongEquals) {
  const auto reference = make_reference_backend(1, backend().name() != "reference");
  for (const auto& [heads, size, tokens, budget, length] :
       {std::tuple{4, 128, 4, 12, 300}, {1, 16, 2, 40, 150}, {8, 48, 16, 70, 4300}, {3, 256, 1, 3, 30}}) {
    const auto expected = selections(*reference, heads, size, tokens, budget, length);
    const auto found = selections(backend(), heads, size, tokens, budget, length);
    int differing = 0;
    for (size_t record = 0; record < expected.size(); ++record) {
      ASSERT_EQ(found[record].size(), expected[record].size());
      for (size_t at = 0; at < expected[record].size(); at += budget) {
        const auto row = std::span(found[record]).subspan(at, budget);
        const auto wanted = std::span(expected[record]).subspan(at, budget);
        if (std::ranges::equal(row, wanted)) continue;
        ++differing;
        Floats missed;
        std::ranges::set_difference(wanted, row, std::back_inserter(missed));
        ASSERT_TRUE(std::ranges::is_sorted(row) && missed.size() == 1) << heads << " heads, record " << record;
      }
    }
    EXPECT_LE(differing, length / 200) << heads << " heads";
  }
}

// Attention with random selections, which are the same on every backend.
class Sparse {
 public:
  Sparse(Rig& rig, const AttentionShape& shape, int block_tokens, int budget) : rig_(rig), budget_(budget) {
    op = rig.attention_on_inputs(shape);
    op.blocks = rig.graph.input(budget);
    op.block_tokens = block_tokens;
    op.out = rig.graph.attention(op);
  }

  void run(const Batch& batch) const {
    const Graph& graph = rig_.graph;
    const Capacity used{batch.rows(), static_cast<int>(batch.outputs.size())};
    for (const Value input : graph.inputs) {
      rig_.program().write(
          input, input == op.blocks ? draw(batch) : rig_.normal(used.of(graph.shape(input).rows) * graph.width(input)));
    }
    rig_.program().submit(batch);
    for (const Value result : graph.results) {
      const auto values = rig_.program().read(result);
      rig_.records.emplace_back(values.begin(), values.end());
    }
  }

  Attention op;

 private:
  Floats draw(const Batch& batch) const {
    Floats all;
    for (const Span& span : batch.spans) {
      for (int position = span.position; position < span.position + span.rows; ++position) {
        Floats blocks((position + 1) / op.block_tokens);
        std::iota(blocks.begin(), blocks.end(), 0.0F);
        while (std::ssize(blocks) > budget_) blocks.erase(blocks.begin() + rig_.below(static_cast<int>(blocks.size())));
        blocks.resize(budget_, -1);
        all.insert(all.end(), blocks.begin(), blocks.end());
      }
    }
    return all;
  }

  Rig& rig_;
  int budget_;
};

TEST_P(Ops, AttendsToTheSelectedPositions) {
  for (const auto& [shape, tokens, budget, length] : {std::tuple{AttentionShape{6, 1, 256, 64, true, true}, 4, 5, 90},
                                                      {{2, 2, 48, 16, false, false}, 8, 40, 500},
                                                      {{18, 1, 128, 32, true, true}, 1, 7, 30}}) {
    check(text("head size {}", shape.head_size), rounded_limit, [&](Rig& rig) {
      const Sparse sparse(rig, shape, tokens, budget);
      rig.graph.result(sparse.op.out);
      rig.compile({length + 3, 1});
      auto& a = rig.sequence();
      auto& b = rig.sequence();
      sparse.run({Role::prefill, {rig.extend(a, 5)}});
      sparse.run({Role::prefill, {rig.extend(b, 3), rig.extend(a, length)}});
      for (const int rows : {1, 5, 1}) sparse.run({Role::decode, {rig.extend(a, rows), rig.extend(b, 1)}});
    });
  }
}

// The first 11 rows see all before them, and the rest two blocks and a tail. Only the last three have a loss.
TEST_P(Ops, DifferentiatesSelectedAttentionDownToTheEarliestKeys) {
  constexpr int rows = 17;
  constexpr size_t key_width = 4 * 256;
  check("17 rows", rounded_limit, [](Rig& rig) {
    Graph& graph = rig.graph;
    const Sparse sparse(rig, {24, 4, 256, 64, true, true}, 4, 2);
    const Value answer = graph.select(sparse.op.out);
    const Value d_answer = graph.input(graph.width(answer), Rows::outputs);
    for (const Value input : {sparse.op.q, sparse.op.k, sparse.op.v})
      graph.result(differentiate(graph, input, answer, d_answer));
    rig.compile({rows, rows});
    sparse.run({.spans = {rig.peek(rig.sequence(), rows)}, .outputs = {14, 15, 16}});
    sparse.run({.spans = {rig.peek(rig.sequence(), rows)}, .outputs = {9, 10, 11, 12, 13, 14, 15, 16}});
    for (const size_t record : {4, 5}) {  // the first block's keys and values, each on its own scale
      const Floats early(rig.records[record].begin(), rig.records[record].begin() + 4 * key_width);
      EXPECT_GT(std::ranges::max(early), 0.01F);
      rig.records.push_back(early);
    }
  });
}

TEST(Selection, ListsTheChosenBlocksAndThenTheTail) {
  const Floats blocks{0, 2};
  const auto positions = [&](int position) {
    const Selection<float> seen(position, blocks.data(), 2, 2);
    std::vector<int> listed(seen.size());
    for (int i = 0; i < seen.size(); ++i) listed[i] = seen[i];
    for (int at = 0; at < 12; ++at) EXPECT_EQ(seen.contains(at), std::ranges::count(listed, at) == 1) << at;
    return listed;
  };
  EXPECT_EQ(positions(4), (std::vector{0, 1, 2, 3, 4}));
  EXPECT_EQ(positions(7), (std::vector{0, 1, 4, 5}));
  EXPECT_EQ(positions(8), (std::vector{0, 1, 4, 5, 8}));
}

}  // namespace
}  // namespace silt::testing
