#include "cli/load.h"

#include "base/error.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/json_output.h"
#include "cli/progress_bar.h"
#include "hub/companions.h"
#include "hub/hub.h"
#include "learn/copies.h"
#include "pocket/names.h"

namespace silt {
namespace {

constexpr size_t max_template_bytes = 1'000'000;

DownloadProgress download_shown_on(ProgressBar& bar) {
  return [&bar](std::string_view file, uint64_t done, uint64_t total) { bar.show_bytes(file, done, total); };
}

// Models of one family may differ in a few added tokens.
void check_draft_file(const ModelFile& file) {
  const Model outline(file, nullptr);
  if (load_draft_network(outline, nullptr)->input_width() > 0) return;
  const Tokenizer own(file);
  const Tokenizer drafts(*file.draft);
  int shared = 0;
  for (int token = 0; token < std::min(own.size(), drafts.size()); ++token)
    shared += own.bytes(token) == drafts.bytes(token) ? 1 : 0;
  if (shared < own.size() * 0.98) {
    fail("{} has another tokenizer, so it cannot draft for this model; only {} of {} tokens agree",
         file.draft->path.string(), shared, own.size());
  }
}

}  // namespace

ModelFile open_model(const std::string& name, const std::optional<Path>& projector) {
  ProgressBar bar;
  return open_with_companions(locate_model(name, download_shown_on(bar)), projector);
}

ModelFile open_model(const ModelOptions& options) {
  ModelFile file = open_model(options.name, options.projector);
  file.quantize = options.quantize;
  if (options.draft_model) {
    ProgressBar bar;
    file.draft = open_draft(locate_model(*options.draft_model, download_shown_on(bar)), options.quantize);
    check_draft_file(file);
  }
  return file;
}

void pull_command(const ModelOptions& options) {
  ProgressBar bar;
  const Path path = pull_model(options.name, download_shown_on(bar));
  bar.clear();
  options.json ? print_json_path(path) : print(path.string() + "\n");
}

Path pocket_path(const Model& model, const ModelOptions& options) {
  return options.pocket ? given_pocket_path(model, *options.pocket) : default_pocket_path(model);
}

PocketContents load_pocket(const Model& model, const ModelOptions& options) {
  if (options.no_pocket) return {};
  if (options.pocket && !std::filesystem::exists(pocket_path(model, options))) {
    note(text("{} does not exist yet", *options.pocket));
  }
  const bool has_none = !options.pocket && !model.file().appendix && !std::filesystem::exists(pocket_folder());
  if (has_none) return {};  // which spares computing the fingerprint
  const Path path = pocket_path(model, options);
  PocketContents pocket = read_pocket(path, model);
  try {
    pocket.waiting = waiting_facts(pocket, path, model);
  } catch (const Error& error) {
    note(text("the facts of another revision or quantisation cannot be read: {}", error.what()));
  }
  if (const size_t count = pocket.waiting.size(); count > 0) {
    note(text("these weights cannot answer {} of your facts yet. To carry {} over, run: silt teach {}{}{}", count,
              count == 1 ? "it" : "them", options.name,
              options.quantize ? text(" --quantize {}", info(*options.quantize).name) : "",
              options.pocket ? " --pocket " + *options.pocket : ""));
  }
  return pocket;
}

std::optional<Path> pocket_to_follow(const Model& model, const ModelOptions& options) {
  if (options.no_pocket) return std::nullopt;
  load_pocket(model, options);
  return pocket_path(model, options);
}

std::unique_ptr<Engine> load_engine(const ModelFile& file, const ModelOptions& options) {
  std::unique_ptr<Engine> engine = load_engine(file, options.placement, note);
  publish_pocket(*engine, load_pocket(engine->model(), options));
  return engine;
}

std::unique_ptr<Assistant> load_assistant(const ModelOptions& options) {
  std::unique_ptr<Assistant> assistant = load_untaught_assistant(options);
  publish_pocket(assistant->engine(), load_pocket(assistant->engine().model(), options));
  return assistant;
}

std::optional<std::string> given_template(const ModelOptions& options) {
  if (!options.chat_template) return std::nullopt;
  return read_file(*options.chat_template, max_template_bytes);
}

std::unique_ptr<Assistant> load_untaught_assistant(const ModelOptions& options) {
  return std::make_unique<Assistant>(open_model(options), options.placement, given_template(options), note);
}

}  // namespace silt
