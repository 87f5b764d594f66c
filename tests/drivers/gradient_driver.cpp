// gradient_driver MODEL DEVICE TOKEN...: for test_gradients.py. The loss is the sum of the cross entropies of the last
// three tokens. Prints a line for each matrix and side: "NAME out" or "NAME in", then the loss's gradient there.
#include <iostream>
#include <map>

#include "backend/devices.h"
#include "engine/sequence.h"
#include "graph/backward.h"
#include "models/model.h"

namespace silt {
namespace {

constexpr int scored = 3;

// A product's input is named after its first matrix.
std::map<std::string, Value> gradients_at_products(const Graph& graph) {
  std::map<std::string, Value> gradients;
  for (const Op& op : graph.ops) {
    const auto* backward = std::get_if<LinearBackward>(&op);
    if (backward == nullptr) continue;
    gradients[backward->segments.front().weight->name + " in"] = backward->d_x;
    for (const auto& [weight, d_out] : backward->segments) gradients[weight->name + " out"] = d_out;
  }
  return gradients;
}

void run(const std::string& path, const std::string& device, const std::vector<int32_t>& tokens) {
  const ModelFile file = open_model_file(path);
  const std::unique_ptr<Backend> backend = open_backend(device, {.threads = 1});
  const Model model(file, backend.get());
  Graph graph;
  const Value embedded = model.embed(graph);
  const Value logits = model.head(graph, model.run_layers(graph, embedded, 0, static_cast<int>(model.layers().size())));
  const Value d_embedded =
      differentiate(graph, embedded, logits, graph.cross_entropy(logits, model.vocabulary()).gradient);
  std::map<std::string, Value> gradients = gradients_at_products(graph);
  gradients["embedding out"] = d_embedded;
  for (const auto& [name, value] : gradients) graph.result(value);

  const int rows = static_cast<int>(tokens.size()) - 1;
  Sequence sequence(*backend, model.state());
  Batch batch{.spans = {sequence.peek(rows)}, .tokens = {tokens.begin(), tokens.end() - 1}};
  std::array<Target::Entry, scored> wanted{};
  for (int at = 0; at < scored; ++at) {
    batch.outputs.push_back(rows - scored + at);
    wanted[at] = {tokens[batch.outputs.back() + 1], 1};
    batch.targets.push_back({{&wanted[at], 1}});
  }
  const std::unique_ptr<Program> program = backend->compile(graph, {rows, scored});
  program->submit(batch);
  for (const auto& [name, value] : gradients) {
    std::cout << name;
    for (const float slope : program->read(value)) std::cout << ' ' << slope;
    std::cout << '\n';
  }
}

}  // namespace
}  // namespace silt

int main(int count, char** words) try {
  std::vector<int32_t> tokens;
  for (int at = 3; at < count; ++at) tokens.push_back(std::stoi(words[at]));
  if (tokens.size() <= silt::scored) throw std::runtime_error("usage: gradient_driver MODEL DEVICE TOKEN...");
  silt::run(words[1], words[2], tokens);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
