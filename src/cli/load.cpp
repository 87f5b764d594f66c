#include "cli/load.h"

#include "base/error.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/json_output.h"
#include "hub/hub.h"

namespace silt {
namespace {

constexpr size_t most_template_bytes = 1'000'000;

DownloadProgress shown_on(ProgressBar& bar) {
  return [&bar](std::string_view file, uint64_t done, uint64_t total) {
    const auto bytes = static_cast<double>(total);
    bar.show(printable(file), total == 0 ? 0 : static_cast<double>(done) / bytes, "of " + human_bytes(bytes));
  };
}

}  // namespace

ModelFile open_model(const std::string& name) {
  ProgressBar bar;
  return open_model_file(locate_model(name, shown_on(bar)));
}

void pull_command(const ModelOptions& options) {
  ProgressBar bar;
  const Path path = pull_model(options.name, shown_on(bar));
  bar.clear();
  options.json ? print_json_path(path) : print(path.string() + "\n");
}

std::unique_ptr<Engine> load_engine(const ModelFile& file, const ModelOptions& options) {
  return load_engine(file, options.placement, note);
}

std::unique_ptr<Assistant> load_assistant(const ModelOptions& options) {
  std::optional<std::string> chat_template;
  if (options.chat_template) chat_template = read_file(*options.chat_template, most_template_bytes);
  return std::make_unique<Assistant>(open_model(options.name), options.placement, chat_template, note);
}

}  // namespace silt
