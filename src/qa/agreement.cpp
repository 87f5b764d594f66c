#include "qa/agreement.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "backend/devices.h"
#include "base/error.h"

namespace silt {
namespace {

constexpr size_t max_tokens = 32;
constexpr int decode_steps = 6;
constexpr double min_mean_cosine = 0.996;
constexpr double min_cosine = 0.98;
constexpr double near_tie = 0.25;  // of the logits' standard deviation

using Floats = std::span<const float>;

struct Cosines {
  double sum = 0;
  double worst = 1;
  int count = 0;

  // Of the two, less `base` if there is one.
  void add(Floats found, Floats expected, Floats base = {}) {
    double product = 0;
    double found_square = 0;
    double expected_square = 0;
    for (size_t i = 0; i < found.size(); ++i) {
      const double offset = base.empty() ? 0 : base[i];
      product += (found[i] - offset) * (expected[i] - offset);
      found_square += (found[i] - offset) * (found[i] - offset);
      expected_square += (expected[i] - offset) * (expected[i] - offset);
    }
    const double cosine = found_square + expected_square == 0 ? 1 : product / std::sqrt(found_square * expected_square);
    sum += std::isnan(cosine) ? 0 : cosine;
    worst = std::min(worst, std::isnan(cosine) ? 0 : cosine);
    ++count;
  }

  double mean() const { return sum / count; }
  bool passed() const { return mean() >= min_mean_cosine && worst >= min_cosine; }
};

Floats rows_of(Floats all, int width, int first, int count = 1) {
  return all.subspan(static_cast<size_t>(first) * width, static_cast<size_t>(count) * width);
}

Batch next_batch(Sequence& sequence, std::span<const int32_t> tokens, Role role, int rows) {
  const auto part = tokens.subspan(sequence.length(), rows);
  Batch batch{.role = role, .spans = {sequence.extend(rows)}, .tokens = {part.begin(), part.end()}};
  batch.outputs.resize(rows);
  std::iota(batch.outputs.begin(), batch.outputs.end(), 0);
  return batch;
}

// Calls run(batch, first row) for a prefill, and then for each of the last tokens.
void feed(Engine& engine, std::span<const int32_t> tokens, const std::function<void(Batch&, int)>& run) {
  Sequence sequence = engine.new_sequence();
  const auto count = static_cast<int>(tokens.size());
  for (int first = 0; first < count; first = sequence.length()) {
    Batch batch = first == 0 ? next_batch(sequence, tokens, Role::prefill, std::max(1, count - decode_steps))
                             : next_batch(sequence, tokens, Role::decode, 1);
    run(batch, first);
  }
}

bool same_top_token(Floats found, Floats expected) {
  const auto size = static_cast<double>(expected.size());
  const double mean = std::accumulate(expected.begin(), expected.end(), 0.0) / size;
  const double variance =
      std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0) / size - mean * mean;
  const float chosen = expected[std::ranges::max_element(found) - found.begin()];
  return std::ranges::max(expected) - chosen <= near_tie * std::sqrt(variance);
}

}  // namespace

Trace trace_reference(const ModelFile& file, std::vector<int32_t> tokens, int threads) {
  tokens.resize(std::min(tokens.size(), max_tokens));
  Engine engine(file, open_backend("reference", {threads}));
  engine.check_tokens(tokens);
  const Model& model = engine.model();
  Graph graph;
  std::vector<Value> stream{graph.result(model.embed(graph))};
  for (int layer = 0; layer < std::ssize(model.layers()); ++layer) {
    stream.push_back(graph.result(model.run_layer(graph, stream.back(), layer).out));
  }
  const Value logits = graph.result(model.head(graph, stream.back()));
  const auto rows = static_cast<int>(tokens.size());
  const auto program = engine.backend().compile(graph, {rows, rows});
  Sequence sequence = engine.new_sequence();
  program->submit(next_batch(sequence, tokens, Role::prefill, rows));

  const auto read = [&](Value value) {
    const Floats values = program->read(value);
    return std::vector(values.begin(), values.end());
  };
  Trace trace{.tokens = tokens, .logits = read(logits)};
  for (const Value value : stream) trace.stream.push_back(read(value));
  return trace;
}

// What a layer adds is compared, since the stream that it adds to would hide its errors.
Check compare_layers(Engine& engine, const Trace& reference) {
  const Model& model = engine.model();
  const int width = model.streams() * model.width();
  const auto layers = static_cast<int>(model.layers().size());
  Graph graph;
  for (int layer = 0; layer < layers; ++layer) graph.result(model.run_layer(graph, graph.input(width), layer).out);
  const auto program = engine.backend().compile(graph, {max_tokens, max_tokens});

  std::vector<Cosines> cosines(layers);
  feed(engine, reference.tokens, [&](Batch& batch, int first) {
    batch.tokens.clear();
    for (int layer = 0; layer < layers; ++layer) {
      program->write(graph.inputs[layer], rows_of(reference.stream[layer], width, first, batch.rows()));
    }
    program->submit(batch);
    for (int layer = 0; layer < layers; ++layer) {
      const Floats found = program->read(graph.results[layer]);
      for (int row = 0; row < batch.rows(); ++row) {
        cosines[layer].add(rows_of(found, width, row), rows_of(reference.stream[layer + 1], width, first + row),
                           rows_of(reference.stream[layer], width, first + row));
      }
    }
  });

  const auto weakest =
      std::ranges::min_element(cosines, {}, [](const Cosines& c) { return std::pair(c.passed(), c.mean()); });
  const auto layer = static_cast<double>(weakest - cosines.begin());
  return {Check::verdict(weakest->passed()),
          text("in the weakest, layer {}, the cosine is {:.5f} on average and {:.5f} at worst", layer, weakest->mean(),
               weakest->worst),
          {{"weakest_layer", layer}, {"mean_cosine", weakest->mean()}, {"worst_cosine", weakest->worst}}};
}

Check compare_logits(Engine& engine, const Trace& reference) {
  const int vocabulary = engine.model().vocabulary();
  engine.reserve_outputs(max_tokens);
  Cosines cosines;
  int same = 0;
  feed(engine, reference.tokens, [&](Batch& batch, int first) {
    engine.run(batch);
    const Floats logits = engine.logits();
    for (int row = 0; row < batch.rows(); ++row) {
      const Floats found = rows_of(logits, vocabulary, row);
      const Floats expected = rows_of(reference.logits, vocabulary, first + row);
      cosines.add(found, expected);
      same += same_top_token(found, expected) ? 1 : 0;
    }
  });
  return {Check::verdict(cosines.passed() && same == cosines.count),
          text("the cosine is {:.5f} on average and {:.5f} at worst; {} of {} top tokens agree or nearly tie",
               cosines.mean(), cosines.worst, same, cosines.count),
          {{"mean_cosine", cosines.mean()}, {"worst_cosine", cosines.worst}, {"same_top_tokens", same}}};
}

}  // namespace silt
