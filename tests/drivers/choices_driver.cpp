// choices_driver MODEL DEVICE prefill|decode TOKEN...
// Prints a line of the blocks or experts that each op chose for every token, in the order of the ops, and then a line
// of the logits.
#include <cstdio>
#include <numeric>

#include "backend/devices.h"
#include "engine/sequence.h"
#include "models/model.h"

int main(int argc, char** argv) {
  using namespace silt;
  const ModelFile file = open_model_file(argv[1]);
  const auto backend = open_backend(argv[2], {.threads = 2});
  const Role role = std::string_view(argv[3]) == "decode" ? Role::decode : Role::prefill;
  const Model model(file, backend.get());

  Graph graph;
  const Value logits =
      model.head(graph, model.run_layers(graph, model.embed(graph), 0, static_cast<int>(model.layers().size())));
  for (const Op& op : graph.ops) {
    if (const auto* indexer = std::get_if<SelectBlocks>(&op)) graph.result(indexer->out);
    if (const auto* experts = std::get_if<Experts>(&op)) graph.result(experts->choices);
  }
  graph.result(logits);

  const int rows = role == Role::decode ? 1 : argc - 4;
  const auto program = backend->compile(graph, {rows, rows});
  Sequence sequence(*backend, model.state());
  std::vector<std::vector<float>> lines(graph.results.size());
  for (char** token = argv + 4; token < argv + argc;) {
    Batch batch{.role = role, .spans = {sequence.extend(rows)}, .outputs = std::vector<int32_t>(rows)};
    std::iota(batch.outputs.begin(), batch.outputs.end(), 0);
    while (std::ssize(batch.tokens) < rows) batch.tokens.push_back(std::stoi(*token++));
    program->submit(batch);
    for (size_t line = 0; line < lines.size(); ++line) {
      for (const float value : program->read(graph.results[line])) lines[line].push_back(value);
    }
  }
  for (const std::vector<float>& line : lines) {
    for (const float value : line) std::printf("%.9g ", value);
    std::printf("\n");
  }
}
