#include "learn/estimate.h"

#include <chrono>
#include <cmath>
#include <set>

#include "learn/write/reading.h"

namespace silt {
namespace {

// The work of a lesson, in forward passes of one token at the speed of a bare matmul. Fitted to lessons of
// SmolLM2-360M on two cores.
constexpr double prompt_tokens = 4'500;  // once in a lesson, unless all its rows have subjects
constexpr double passage_tokens = 18'000;
constexpr double tokens_per_byte = 80;
constexpr double subject_row_tokens = 16'000;
constexpr double preparation_tokens = 270'000;
constexpr double min_passage_seconds = 0.35;  // on a GPU, a small model waits for the host
constexpr double min_row_seconds = 0.1;

double multiply_adds_per_second(Backend& backend) {
  constexpr int size = 1024;
  const int rows = backend.batch_sizes().prefill;
  const std::vector<std::byte> zeros(byte_count(Type::bf16, int64_t{size} * size));
  const std::unique_ptr<Weight> weight =
      backend.load(make_tensor("probe", Type::bf16, {size, size}, zeros), Use::matmul);
  Graph graph;
  const Value input = graph.input(size);
  Value x = input;
  constexpr int depth = 8;
  for (int layer = 0; layer < depth; ++layer) x = graph.linear(x, weight.get());
  const Value result = graph.result(graph.select(x));
  const std::unique_ptr<Program> program = backend.compile(graph, {rows, 1});
  const Batch batch{.spans = {{.rows = rows}}, .outputs = {0}};
  std::chrono::duration<double> best(INFINITY);
  for (int repeat = 0; repeat < 8; ++repeat) {
    program->write(input, std::vector<float>(static_cast<size_t>(rows) * size));
    const auto start = std::chrono::steady_clock::now();
    program->submit(batch);
    program->read(result);
    best = std::min<std::chrono::duration<double>>(best, std::chrono::steady_clock::now() - start);
  }
  return static_cast<double>(depth) * rows * size * size / best.count();
}

}  // namespace

LessonEstimate estimate_lesson(Backend& backend, const Model& model, const PocketContents& pocket,
                               const Document& document) {
  const WeightTotals& totals = model.totals();
  const double active = static_cast<double>(totals.parameters) * static_cast<double>(totals.bytes_per_token) /
                        static_cast<double>(totals.bytes);
  const double token_seconds = active / multiply_adds_per_second(backend);
  std::set<std::string> known;
  for (const Fact& fact : pocket.facts()) known.insert(fact.heading + "\n" + fact.text);
  LessonEstimate estimate{.preparation_seconds = preparation_tokens * token_seconds};
  bool needs_prompts = false;
  for (const Passage& passage : document.passages) {
    if (!known.insert(passage.heading + "\n" + fact_text(passage)).second) continue;
    ++estimate.new_passages;
    const bool has_subject = !passage.subject.empty();
    needs_prompts |= !has_subject;
    const double tokens = (has_subject ? subject_row_tokens : passage_tokens) +
                          tokens_per_byte * static_cast<double>(passage.text.size());
    estimate.seconds += std::max(tokens * token_seconds, has_subject ? min_row_seconds : min_passage_seconds);
  }
  if (needs_prompts) estimate.seconds += prompt_tokens * token_seconds;
  return estimate;
}

}  // namespace silt
