// The op suite: what images add to the ops, against the reference.
#include <numeric>

#include "backend/reference/reference_backend.h"
#include "backend/testing/qwen4_ops.h"
#include "backend/testing/suite.h"
#include "base/error.h"

namespace silt::testing {
namespace {

// A sequence with two images, whose batches part within them, beside one of text alone.
void run_with_images(Rig& rig) {
  constexpr std::array<ImageGrid, 2> images{{{3, 5, 9, 3}, {50, 11, 4, 14}}};
  rig.compile({80, 1});
  Rig::Sequence& seeing = rig.sequence();
  Rig::Sequence& plain = rig.sequence();
  for (const int rows : {20, 47, 33, 1, 3}) {
    Batch batch{rows > 3 ? Role::prefill : Role::decode, {rig.extend(plain, 2), rig.extend(seeing, rows)}};
    batch.spans.back().images = images;
    rig.run(batch);
  }
}

TEST(MultimodalRope, CountsOnFromTheLongerSideOfAnImage) {
  constexpr ImageGrid image{.start = 2, .rows = 2, .columns = 3, .position = 2};
  std::string axes;
  for (int index = 0; index < 10; ++index) {
    const auto [time, height, width] = rope_position(&image, 1, index);
    axes += text("{}{}{} ", time, height, width);
  }
  EXPECT_EQ(axes, "000 111 222 223 224 232 233 234 555 666 ");
}

TEST_P(Ops, AttendsWithPositionsOnThreeAxes) {
  for (const AttentionShape& shape : {AttentionShape{6, 1, 256, 64, true, true}, {4, 2, 64, 64, false, false}}) {
    check(text("head size {}", shape.head_size), rounded_limit, [&](Rig& rig) {
      Attention op = rig.attention_on_inputs(shape);
      op.sections = {11, 10};
      rig.graph.result(rig.graph.attention(op));
      run_with_images(rig);
    });
  }
}

// Rounding may settle a near-tie otherwise, but seldom.
TEST_P(Ops, SelectsBlocksByPositionsOnThreeAxes) {
  const auto selections = [](Backend& backend, RopeSections sections) {
    Rig rig(backend);
    SelectBlocks op = random_indexer(rig, 4, 128, 4, 6);
    op.sections = sections;
    op.q = rig.graph.input(4 * 128);
    op.k = rig.graph.input(128);
    rig.graph.result(rig.graph.select_blocks(op));
    run_with_images(rig);
    Floats all;
    for (const Floats& record : rig.records) all.insert(all.end(), record.begin(), record.end());
    return all;
  };
  const auto reference = make_reference_backend(1, backend().name() != "reference");
  const Floats expected = selections(*reference, {11, 10});
  const auto differing = [&](const Floats& found) {
    return std::inner_product(found.begin(), found.end(), expected.begin(), 0, std::plus(), std::not_equal_to());
  };
  EXPECT_LE(differing(selections(backend(), {11, 10})), 6);
  EXPECT_GT(differing(selections(backend(), {})), 60);
}

TEST_P(Ops, EmbedsGivenRows) {
  check("", rounded_limit, [](Rig& rig) {
    rig.graph.result(rig.graph.embed(rig.matrix(Type::q8_0, 37, 96, Use::gather)));
    rig.compile({40, 1});
    const Floats first = rig.normal(5 * 96);
    const Floats last = rig.normal(17 * 96);
    Batch batch{Role::prefill, {{.rows = 9}, {.rows = 31}}, rig.tokens(40, 37)};
    batch.embedded = {{2, first}, {23, last}};
    rig.run(batch);
    EXPECT_TRUE(std::ranges::equal(std::span(rig.records[0]).last(last.size()), last));
    batch.embedded.clear();
    rig.run(batch);
  });
}

TEST_P(Ops, JoinsTheRowsOfAnOutput) {
  check("", rounded_limit, [](Rig& rig) {
    Graph& graph = rig.graph;
    graph.result(graph.linear(graph.select(graph.input(32), 4), rig.matrix(Type::f32, 50, 128)));
    rig.compile({40, 10});
    rig.run({Role::prefill, {{.rows = 40}}, {}, {0, 4, 8, 12, 16, 20, 24, 28, 32, 36}});
    rig.run({Role::prefill, {{.rows = 12}}, {}, {8}});
  });
}

}  // namespace
}  // namespace silt::testing
