// The commands that look at a model's files without loading its weights.
#include <algorithm>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/json_output.h"
#include "cli/load.h"

namespace silt {
namespace {

MemoryNeeds memory_needs(const Model& model, const Placement& placement) {
  const int context = placement.context;
  MemoryNeeds memory{.per_sequence = model.state().recurrent * sizeof(float),
                     .per_token = byte_count(placement.kv_type, model.state().page) / page_tokens,
                     .context = context > 0 ? context : model.context()};
  memory.total = model.totals().bytes + memory.per_sequence + memory.per_token * memory.context;
  try {
    memory.budget = plan_placement(model.file(), placement);
  } catch (const Error& error) {
    memory.refusal = error.what();
  }
  return memory;
}

}  // namespace

void tokenize_command(const ModelOptions& model, const std::optional<std::string>& raw) {
  const std::string input = argument_or_input(raw);
  const std::vector<int32_t> tokens = Tokenizer(open_model(model.name)).encode(input);
  if (model.json) return print_json_tokens(tokens);
  std::string line;
  for (const int32_t token : tokens) line += text("{}{}", line.empty() ? "" : ",", token);
  print(line + "\n");
}

void info_command(const ModelOptions& options) {
  const ModelFile file = open_model(options);
  const Model model(file, nullptr);
  const MemoryNeeds memory = memory_needs(model, options.placement);
  const size_t facts = load_pocket(model, options).facts().size();
  if (options.json) return print_json(file, model, memory, facts);

  const auto recurrent = std::ranges::count_if(
      model.layers(), [](const Layer& layer) { return std::holds_alternative<DeltaNetBlock>(layer.mixer); });
  std::string types;
  for (const auto& [type, bytes] : model.totals().bytes_by_type) {
    types += text("{}{} {}", types.empty() ? "" : ", ", info(type).name, human_bytes(bytes));
  }
  print(text("path          {}\n", file.path.string()));
  print(text("architecture  {}, {:.2f} billion parameters\n", model.architecture(),
             static_cast<double>(model.totals().parameters) / 1e9));
  print(text("layers        {} attention, {} Gated DeltaNet; width {}\n", std::ssize(model.layers()) - recurrent,
             recurrent, model.width()));
  print(text("tokens        vocabulary {}, context {}\n", model.vocabulary(), model.context()));
  print(text("images        {}\n", !has_vision_tower(file) ? "no"
                                   : file.projector        ? "yes, with " + file.projector->string()
                                                           : "yes"));
  print(text("weights       {} ({})\n", human_bytes(model.totals().bytes), types));
  print(text("state         {} a sequence, and {} a token\n", human_bytes(memory.per_sequence),
             human_bytes(memory.per_token)));
  print(text("memory        {} with {} tokens in use\n", human_bytes(memory.total), memory.context));
  print(text("plan          {}\n", memory.budget ? describe(*memory.budget) : memory.refusal));
  print(text("facts         {}, in {}\n", facts, pocket_path(model, options).string()));
}

}  // namespace silt
