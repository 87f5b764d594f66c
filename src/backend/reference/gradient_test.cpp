// The reference's gradients against central differences in F64.
#include <gtest/gtest.h>

#include <numeric>

#include "backend/reference/reference_backend.h"
#include "backend/testing/rig.h"
#include "graph/backward.h"

namespace silt::testing {
namespace {

constexpr int rows = 35;  // more than a chunk of the delta rule

// Checks the gradient by each input, along a random direction, of a random linear function of `out`.
void expect_true_gradients(Rig& rig, Value out, Value seed = {}) {
  Graph& graph = rig.graph;
  const std::vector<Value> inputs = graph.inputs;
  const Value loss = graph.result(out);
  const Value weights = seed ? Value{} : graph.input(graph.width(out), graph.shape(out).rows);
  std::vector<Value> gradients;
  gradients.reserve(inputs.size());
  for (const Value input : inputs) {
    gradients.push_back(graph.result(seed ? seed : differentiate(graph, input, out, weights)));
  }
  rig.compile({rows, 2});

  const std::vector<Target::Entry> entries{{3, 0.6F}, {9, 0.25F}};
  const std::vector<Target::Entry> certain{{4, 1}};
  Batch batch{.outputs = {1, 4}, .targets = {{entries, 1 - 0.6F - 0.25F, 2}, {certain, 0, 0.5F}}};
  auto& sequence = rig.sequence();
  batch.spans = {rig.extend(sequence, 5)};
  rig.run(batch);
  batch.spans = {rig.peek(sequence, rows)};
  batch.outputs = {1, rows - 1};

  const auto draw = [&](Value like) { return rig.normal(static_cast<int>(exact_values(rig.program(), like).size())); };
  std::vector<Floats> point;
  point.reserve(inputs.size());
  for (const Value input : inputs) point.push_back(draw(input));
  const Floats slope = seed ? Floats(2, 1) : draw(weights);

  for (size_t moved = 0; moved < inputs.size(); ++moved) {
    const Floats direction = draw(inputs[moved]);
    const auto along = [&](Value value, const Floats& vector) {
      return std::inner_product(vector.begin(), vector.end(), exact_values(rig.program(), value).begin(), 0.0);
    };
    const auto evaluate = [&](double step) {
      for (size_t index = 0; index < inputs.size(); ++index) rig.program().write(inputs[index], point[index]);
      if (weights) rig.program().write(weights, slope);
      const std::span<double> x = exact_values(rig.program(), inputs[moved]);
      for (size_t i = 0; i < x.size(); ++i) x[i] += step * direction[i];
      rig.program().submit(batch);
      return along(loss, slope);
    };
    constexpr double step = 1e-6;
    const double difference = (evaluate(step) - evaluate(-step)) / (2 * step);
    evaluate(0);
    EXPECT_NEAR(along(gradients[moved], direction) / difference, 1, 1e-6) << "input " << moved;
  }
}

class Gradient : public ::testing::Test {
 protected:
  std::unique_ptr<Backend> backend = make_reference_backend(1);
  Rig rig{*backend};
  Graph& graph = rig.graph;
};

TEST_F(Gradient, OfNormsMatmulsGatesAndSelection) {
  const Value x = graph.input(32);
  const Value u = graph.rms_norm(x, rig.norm(32));
  const auto hidden = graph.linear(u, {{rig.matrix(Type::q4_1, 32, 32)}, {rig.matrix(Type::bf16, 32, 32)}});
  expect_true_gradients(rig, graph.select(graph.add(x, graph.glu(hidden[0], hidden[1]))));
}

TEST_F(Gradient, OfGatedAttention) {
  expect_true_gradients(rig, graph.attention(rig.attention_on_inputs({4, 2, 32, 16, true, true})));
}

TEST_F(Gradient, OfPlainAttention) {
  const AttentionShape shape{3, 1, 16, 16, false, false, RopePairs::adjacent};
  expect_true_gradients(rig, graph.attention(rig.attention_on_inputs(shape)));
}

TEST_F(Gradient, OfTheDeltaRule) {
  expect_true_gradients(rig, graph.delta_net(rig.delta_net_on_inputs({2, 4, 16, 32, HeadOrder::tiled})));
}

TEST_F(Gradient, OfCrossEntropy) {
  const CrossEntropy op = graph.cross_entropy(graph.input(20, Rows::outputs), 17);
  expect_true_gradients(rig, op.loss, op.gradient);
}

TEST_F(Gradient, OfWholeLayers) {
  expect_true_gradients(rig, graph.select(rig.hybrid_layers(graph.input(256), Type::q4_k)));
}

}  // namespace
}  // namespace silt::testing
