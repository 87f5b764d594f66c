#include "export/export.h"

#include "base/error.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/json_output.h"
#include "cli/load.h"
#include "export/staging.h"
#include "learn/evaluate/recall.h"

namespace silt {
namespace {

void write_with_progress(const Export& plan, const Path& path, size_t shard_bytes) {
  ProgressBar bar;
  const size_t total = plan.new_bytes();
  size_t done = 0;
  plan.write(path, shard_bytes, [&](size_t bytes) {
    done += bytes;
    bar.show("writing", static_cast<double>(done) / static_cast<double>(total), "of " + human_bytes(total));
  });
}

// Runs the widened matrices, as another engine will, and not the pocket.
std::vector<Fact> lost_facts(const Path& path, std::span<const Fact> facts, const ModelOptions& options) {
  Placement placement = options.placement;
  placement.low_memory = true;  // a server may be holding the model already
  Assistant assistant(open_as_stored(path), placement, given_template(options), note);
  ProgressBar bar;
  return unrecalled_facts(assistant, facts, [&](std::string_view, int at, int of) {
    bar.show("asking the facts", static_cast<double>(at) / of, "");
  });
}

}  // namespace

void export_command(const ModelOptions& model, const ExportOptions& options) {
  const ModelFile file = open_model(model.name);
  const Model outline(file, nullptr);
  const PocketContents pocket = load_pocket(outline, model);
  const std::vector<Fact> facts = pocket.facts();
  if (facts.empty()) fail("{} has been taught no facts, so there is nothing to export", model.name);

  std::vector<Path> sources = source_paths(file);
  sources.push_back(pocket_path(outline, model));
  Staging staging(options.out, file.container, options.force, sources);
  const Export plan(file, pocket, !options.no_text);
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

  if (result.lost && !result.lost->empty()) {
    note(text("the export lost {} of {} facts; the model that it was made from keeps them", result.lost->size(),
              facts.size()));
  }
  if (model.json) return print_json(result);
  if (!result.lost) return print(text("wrote {}; its {} facts were not asked\n", options.out, facts.size()));
  for (const Fact& fact : *result.lost) print(text("lost  {}  {}\n", fact.id, printable(fact.text)));
  print(
      text("wrote {}, which answers {} of {} facts\n", options.out, facts.size() - result.lost->size(), facts.size()));
}

}  // namespace silt
