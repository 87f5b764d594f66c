#include "cli/default_model.h"

#include <fstream>
#include <iomanip>

#include "base/error.h"
#include "base/spelling.h"
#include "base/system.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/load.h"
#include "document/document.h"
#include "hub/installed.h"
#include "hub/selection.h"
#include "hub/short_names.h"
#include "pocket/names.h"
#include "pocket/relatives.h"
#include "text/characters.h"

namespace silt {
namespace {

Path default_model_file() { return data_folder() / "default-model"; }

bool holds_model(const Path& path) {
  if (std::filesystem::is_directory(path)) return std::filesystem::exists(path / "config.json");
  std::string magic;
  if (std::filesystem::is_regular_file(path)) std::ifstream(path) >> std::setw(4) >> magic;
  return path.extension() == ".gguf" || magic == "GGUF";
}

}  // namespace

std::optional<std::string> default_model() {
  if (auto named = environment("SILT_MODEL")) return named;
  if (!has_data_folder() || !std::filesystem::exists(default_model_file())) return std::nullopt;
  const std::string stored(trim(read_file(default_model_file(), 100'000)));
  return stored.empty() ? std::nullopt : std::optional(stored);
}

bool is_meant_as_model(const std::string& argument) {
  std::error_code no_name;
  const std::string name = std::filesystem::exists(argument, no_name) ? argument : split_pocket_name(argument).model;
  if (std::filesystem::exists(name, no_name)) return holds_model(name);
  if (name.find_first_of(" \t\n") != name.npos || names_document(name)) return false;
  if (name.ends_with(".gguf") || name.starts_with('/') || name.starts_with("./") || name.starts_with("../"))
    return true;
  const std::string family = name.substr(0, name.find(':'));
  return parse_hub_name(name) || expand_name(name) || expand_name(family) || find_installed(name) ||
         closest_word(name, known_model_names());
}

void default_command(const std::string& name, bool clear) {
  if (clear) {
    std::filesystem::remove(default_model_file());
  } else if (!name.empty()) {
    const auto [given, pocket] = std::filesystem::exists(name) ? ModelAndPocket{name} : split_pocket_name(name);
    const ModelFile file = open_model(given);
    const Model checked(file, nullptr);  // an embedding model is no default
    const std::optional<InstalledModel> installed =
        std::filesystem::exists(given) ? std::nullopt : find_installed(given);
    const std::string whole = installed ? installed->name : std::filesystem::absolute(file.path).string();
    replace_file(default_model_file(), whole + (pocket ? "@" + *pocket : "") + "\n");
  }
  if ((clear || !name.empty()) && environment("SILT_MODEL")) note("SILT_MODEL is set, and comes first");
  const std::optional<std::string> chosen = default_model();
  if (chosen) return print(*chosen + "\n");
  if (!clear) fail("there is no default model; choose one, as in: silt default smollm2");
}

}  // namespace silt
