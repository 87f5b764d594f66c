#include "export/export.h"

#include "base/error.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/json_output.h"
#include "cli/load.h"
#include "cli/progress_bar.h"
#include "export/base_gguf.h"
#include "export/projector.h"
#include "export/staging.h"
#include "export/system_prompt.h"
#include "learn/evaluate/recall.h"

namespace silt {
namespace {

std::function<void(size_t)> writing_shown_on(ProgressBar& bar, const char* task, size_t total) {
  return [&bar, task, total, done = size_t{0}](size_t bytes) mutable {
    done += bytes;
    bar.show_bytes(task, done, total);
  };
}

// Gives the pocket to the GGUF that it returns.
ModelFile convert_to_gguf(const Model& outline, PocketContents& pocket, const Staging& staging) {
  const BaseGguf base(outline);
  staging.require_room(2 * base.bytes());
  ProgressBar bar;
  base.write(staging.scratch(), writing_shown_on(bar, "converting", base.bytes()));
  ModelFile file = open_model_file(staging.scratch());
  pocket.fingerprint = Model(file, nullptr).fingerprint();
  return file;
}

// Copies of the callback share one count, as a folder's files are written in turn.
void write_with_progress(const Export& plan, const Path& path, size_t shard_bytes) {
  ProgressBar bar;
  auto on_written = writing_shown_on(bar, "writing", plan.new_bytes());
  plan.write(path, shard_bytes, std::ref(on_written));
}

// A tower that is not in the model's own GGUF goes beside the export.
void keep_tower(const ModelFile& file, Staging& staging) {
  if (!file.projector && (file.container == Container::gguf || !has_vision_tower(file))) return;
  std::error_code missing;
  if (file.projector && std::filesystem::equivalent(*file.projector, staging.projector_target(), missing)) return;
  write_projector(open_vision_tower(file), staging.add_projector());
  note(text("its vision tower goes into {}", staging.projector_target().string()));
}

// Ollama replaces a GGUF's chat template: with one that has no default system prompt, or for Qwen3.5 with none.
void advise_on_ollama(const ModelFile& file) {
  std::vector<std::string> lines;
  if (ModelConfig(file).family() == Family::qwen35) lines = {"RENDERER qwen3.5", "PARSER qwen3.5"};
  const std::string system = default_system_prompt(file);
  if (!system.empty()) lines.push_back(text(R"(SYSTEM """{}""")", system));
  for (const std::string& line : lines) note("in Ollama, its Modelfile needs the line: " + line);
}

void print_result(const ExportResult& result, const ExportOptions& options, size_t facts) {
  if (!result.lost) return print(text("wrote {}; its {} facts were not asked\n", options.out, facts));
  for (const Fact& fact : *result.lost) print(text("lost  {}  {}\n", fact.id, printable(fact.text)));
  print(text("wrote {}, which answers {} of {} facts\n", options.out, facts - result.lost->size(), facts));
}

// Runs the widened matrices, as another engine will, and not the pocket.
std::vector<Fact> lost_facts(const Path& path, std::span<const Fact> facts, const ModelOptions& options) {
  Placement placement = options.placement;
  placement.low_memory = true;  // a server may be holding the model already
  Assistant assistant(open_as_stored(path), placement, given_template(options), note);
  ProgressBar bar;
  return unrecalled_facts(assistant, facts,
                          [&](std::string_view, int at, int of) { bar.show("asking the facts", at, of); });
}

}  // namespace

void export_command(const ModelOptions& model, const ExportOptions& options) {
  const ModelFile file = open_model(model);
  const Model outline(file, nullptr);
  check_exportable(outline);
  PocketContents pocket = load_pocket(outline, model);
  const std::vector<Fact> facts = pocket.facts();
  if (facts.empty() && !pocket.waiting.empty()) fail("none of the facts of {} has been carried over yet", model.name);
  if (facts.empty()) fail("{} has been taught no facts, so there is nothing to export", model.name);

  std::vector<Path> sources = source_paths(file);
  sources.push_back(pocket_path(outline, model));
  const Container container = Path(options.out).extension() == ".gguf" ? Container::gguf : file.container;
  if (file.quantize && container != Container::gguf)
    fail("--quantize writes a GGUF; give OUT a name that ends in .gguf");
  Staging staging(options.out, container, options.force, sources);
  if (container == Container::gguf) keep_tower(file, staging);
  std::optional<ModelFile> converted;
  if (container != file.container || file.quantize) converted = convert_to_gguf(outline, pocket, staging);
  const Export plan(converted ? *converted : file, pocket, options.no_text ? std::nullopt : std::optional(new_salt()));
  const double growth = static_cast<double>(plan.new_bytes()) / static_cast<double>(plan.old_bytes()) - 1;
  note(text("the model grows by {:.1f}%, from {} to {}: each MLP goes from {} to {} neurons", 100 * growth,
            human_bytes(plan.old_bytes()), human_bytes(plan.new_bytes()), plan.old_width(), plan.new_width()));
  staging.require_room(plan.new_bytes());
  write_with_progress(plan, staging.path(), static_cast<size_t>(options.shard_megabytes) * 1'000'000);

  ExportResult result{options.out, plan.new_bytes(), facts.size()};
  const ModelFile written = open_model_file(staging.path());
  read_pocket({}, Model(written, nullptr));  // fails unless silt can take it apart again
  if (!options.no_check) result.lost = lost_facts(staging.path(), facts, model);
  staging.publish();

  if (container == Container::gguf) advise_on_ollama(file);
  model.json ? print_json(result) : print_result(result, options, facts.size());
  if (result.lost && !result.lost->empty()) {
    fail("the export lost {} of {} facts; the model that it was made from keeps them", result.lost->size(),
         facts.size());
  }
}

}  // namespace silt
