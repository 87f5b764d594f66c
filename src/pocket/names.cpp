#include "pocket/names.h"

#include <algorithm>

#include "pocket/pocket_file.h"
#include "pocket/relatives.h"
#include "text/characters.h"

namespace silt {
namespace {

namespace fs = std::filesystem;

constexpr size_t longest_pocket_name = 64;

Path named_folder() { return pocket_folder() / "named"; }

Path named_file(const std::string& name, uint64_t fingerprint) {
  return named_folder() / name / pocket_named(fingerprint).filename();
}

}  // namespace

std::optional<std::string> pocket_name(std::string_view given) {
  std::string name = ascii_lower(given);
  const bool is_word = name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") == std::string::npos;
  if (!is_word || name.empty() || name.size() > longest_pocket_name) return std::nullopt;
  return name;
}

ModelAndPocket split_pocket_name(std::string_view given) {
  const size_t at = given.rfind('@');
  const auto pocket = at == std::string_view::npos ? std::nullopt : pocket_name(given.substr(at + 1));
  return {std::string(pocket ? given.substr(0, at) : given), pocket};
}

Path named_pocket_path(const Model& model, const std::string& name) {
  Path path = named_file(name, model.fingerprint());
  if (fs::exists(path)) label_pocket(path, model);
  return path;
}

Path given_pocket_path(const Model& model, const std::string& given) {
  const std::optional<std::string> name = pocket_name(given);
  return name && !fs::is_regular_file(given) ? named_pocket_path(model, *name) : Path(given);
}

std::vector<std::string> pocket_names() {
  std::vector<std::string> names;
  if (!has_data_folder()) return names;
  std::error_code missing;
  for (const Path& folder : fs::directory_iterator(named_folder(), missing)) {
    if (const std::string name = folder.filename(); pocket_name(name) == name) names.push_back(name);
  }
  std::ranges::sort(names);
  return names;
}

std::vector<std::string> pocket_names(uint64_t fingerprint) {
  std::vector<std::string> names = pocket_names();
  std::erase_if(names, [&](const std::string& name) {
    std::error_code unreadable;
    return !fs::exists(named_file(name, fingerprint), unreadable);
  });
  return names;
}

std::vector<Path> named_pocket_samples() {
  std::map<Path, Path> by_weights;
  for (const std::string& name : pocket_names()) {
    std::error_code unreadable;
    for (const Path& file : fs::directory_iterator(named_folder() / name, unreadable)) {
      if (file.extension() == ".safetensors") by_weights.emplace(file.filename(), file);
    }
  }
  std::vector<Path> samples;
  samples.reserve(by_weights.size());
  for (const auto& [weights, file] : by_weights) samples.push_back(file);
  return samples;
}

bool is_known_pocket(const std::string& name) { return has_data_folder() && fs::exists(named_folder() / name); }

std::optional<std::string> name_of_pocket(const Path& path) {
  const Path folder = fs::weakly_canonical(fs::absolute(path).parent_path());
  if (!has_data_folder() || folder.parent_path() != fs::weakly_canonical(fs::absolute(named_folder()))) return {};
  return pocket_name(folder.filename().string());
}

}  // namespace silt
