#include "engine/probe.h"

#include <cmath>
#include <numeric>
#include <set>

#include "backend/devices.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/system.h"

namespace silt {
namespace {

constexpr int prefill_rows = 12;
constexpr int decode_steps = 3;
constexpr size_t max_layers = 8;
constexpr double min_cosine = 0.98;  // int8 activations alone can take a position down to 0.99
constexpr std::string_view passed = "passed";

std::vector<int> distinct_layers(const Model& model) {
  std::set<std::vector<Type>> seen;
  std::vector<int> chosen;
  for (int index = 0; index < std::ssize(model.layers()) && chosen.size() < max_layers; ++index) {
    Graph graph;
    model.run_layer(graph, graph.input(model.streams() * model.width()), index);
    std::vector<Type> types;
    for (const Op& op : graph.ops) {
      if (const auto* linear = std::get_if<Linear>(&op)) {
        for (const Linear::Segment& segment : linear->segments) types.push_back(segment.weight->type);
      } else if (const auto* experts = std::get_if<Experts>(&op)) {
        types.insert(types.end(), {experts->gate->type, experts->up->type, experts->down->type});
      }
    }
    if (seen.insert(types).second) chosen.push_back(index);
  }
  return chosen;
}

// After the prefill, and after each decode step.
std::vector<std::vector<float>> probe_logits(Backend& backend, const Model& model, std::span<const int> layers) {
  Graph graph;
  Value x = model.embed(graph);
  for (const int index : layers) x = model.run_layer(graph, x, index).out;
  const Value logits = graph.result(model.head(graph, x));
  const auto program = backend.compile(graph, {prefill_rows, 1});

  Sequence sequence(backend, model.state());
  std::vector<std::vector<float>> all;
  for (int step = 0; step <= decode_steps; ++step) {
    const int rows = step == 0 ? prefill_rows : 1;
    Batch batch{
        .role = step == 0 ? Role::prefill : Role::decode, .spans = {sequence.extend(rows)}, .outputs = {rows - 1}};
    for (int row = 0; row < rows; ++row) {
      batch.tokens.push_back(static_cast<int32_t>(mix(step, row) % static_cast<uint64_t>(model.vocabulary())));
    }
    program->submit(batch);
    const std::span<const float> values = program->read(logits);
    all.emplace_back(values.begin(), values.end());
  }
  return all;
}

double dot(const std::vector<float>& a, const std::vector<float>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

Path verdict_path(Engine& engine) {
  const Path program = executable_path();
  const std::string identity = text("{} {} {} {}", std::filesystem::file_size(program),
                                    std::filesystem::last_write_time(program).time_since_epoch().count(),
                                    engine.model().sampled_fingerprint(), engine.backend().description());
  return cache_folder() / "probes" / text("{:016x}", hash(identity));
}

}  // namespace

std::optional<std::string> probe(Engine& engine, const ModelFile& file, Backend& trusted) {
  const std::vector<int> layers = distinct_layers(engine.model());
  std::vector<int> renumbered(layers.size());
  std::iota(renumbered.begin(), renumbered.end(), 0);
  const auto expected = probe_logits(trusted, Model(file, &trusted, layers), renumbered);
  const auto found = probe_logits(engine.backend(), engine.model(), layers);
  for (size_t step = 0; step < found.size(); ++step) {
    if (!std::isfinite(dot(expected[step], expected[step]))) {
      fail("{} gives logits that are not numbers; its weights are damaged", file.path.string());
    }
    const double cosine = dot(found[step], expected[step]) /
                          std::sqrt(dot(found[step], found[step]) * dot(expected[step], expected[step]));
    if (std::isnan(cosine) || cosine < min_cosine) {
      return text("its {} logits have a cosine of {:.4f} with the {} backend's", step == 0 ? "prefill" : "decode",
                  cosine, trusted.name());
    }
  }
  return std::nullopt;
}

std::optional<std::string> probe_once(Engine& engine, const ModelFile& file, int threads) {
  const Path path = verdict_path(engine);
  std::error_code missing;
  std::string verdict;
  if (std::filesystem::exists(path, missing)) {
    verdict = read_file(path, 4096);
  } else {
    const auto cpu = open_backend("cpu", {.threads = threads, .weights_in_file = true});
    verdict = probe(engine, file, *cpu).value_or(std::string(passed));
    try {
      replace_file(path, verdict);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): without a writable cache, the next start probes again
    }
  }
  if (verdict == passed) return std::nullopt;
  return text("{} (remove {} to try again)", verdict, path.string());
}

}  // namespace silt
