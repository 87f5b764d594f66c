#include "hub/installed.h"

#include <strings.h>
#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "formats/gguf.h"
#include "hub/cache.h"
#include "hub/hub.h"
#include "hub/ollama_store.h"
#include "hub/short_names.h"

namespace silt {
namespace {

namespace fs = std::filesystem;

bool is_same_name(const std::string& a, const std::string& b) {
  return a.size() == b.size() && strcasecmp(a.c_str(), b.c_str()) == 0;
}

// The shortest ending of the file's name that selects it, which is usually its quantisation.
std::optional<InstalledModel> name_gguf(const std::string& repository, const Path& snapshot, const std::string& file) {
  constexpr size_t part_ending = std::string_view("-00001-of-00002").size();
  std::string stem = Path(file).stem();
  if (gguf_part_names(file).size() > 1) stem.resize(stem.size() - part_ending);
  for (size_t start = stem.size(); start-- > 0;) {
    if (start > 0 && stem[start - 1] != '-' && stem[start - 1] != '.') continue;
    const std::string name = text("{}:{}", repository, stem.substr(start));
    const std::optional<HubName> parsed = parse_hub_name(name);
    const std::optional<Path> found = parsed ? find_cached(*parsed) : std::nullopt;
    if (found == snapshot / file) return describe_files(name, *found, InstalledModel::Store::hub);
  }
  return std::nullopt;
}

std::vector<InstalledModel> models_of_repository(const std::string& repository) {
  std::vector<InstalledModel> models;
  try {
    if (const auto folder = find_cached({repository, ""})) {
      models.push_back(describe_files(repository, *folder, InstalledModel::Store::hub));
    }
    for (const Path& snapshot : RepositoryCache(repository).snapshots()) {
      for (const std::string& file : gguf_models(files_in(snapshot))) {
        if (auto model = name_gguf(repository, snapshot, file)) models.push_back(std::move(*model));
      }
    }
  } catch (const std::runtime_error&) {
    return models;
  }
  return models;
}

std::optional<InstalledModel> find_in_hub_cache(std::string_view name) {
  const std::optional<HubName> wanted = parse_hub_name(name);
  if (!wanted) return std::nullopt;
  for (const std::string& repository : cached_repositories()) {
    if (!is_same_name(repository, wanted->repository)) continue;
    for (InstalledModel& model : models_of_repository(repository)) {
      if (find_cached({repository, wanted->quantization}) == model.path) return std::move(model);
    }
  }
  return std::nullopt;
}

std::optional<InstalledModel> find_without_org(std::string_view name) {
  const std::string repository_name(name.substr(0, name.find(':')));
  std::vector<InstalledModel> found;
  for (const std::string& repository : cached_repositories()) {
    if (!is_same_name(repository.substr(repository.find('/') + 1), repository_name)) continue;
    if (name.size() == repository_name.size()) {
      std::ranges::move(models_of_repository(repository), std::back_inserter(found));
    } else if (auto model = find_in_hub_cache(text("{}{}", repository, name.substr(repository_name.size())))) {
      found.push_back(std::move(*model));
    }
  }
  if (found.size() > 1) fail("{} could be {} or {}; give the whole name", name, found[0].name, found[1].name);
  return found.empty() ? std::nullopt : std::optional(found.front());
}

}  // namespace

InstalledModel describe_files(std::string name, const Path& path, InstalledModel::Store store) {
  InstalledModel model{std::move(name), path, store};
  const bool is_folder = fs::is_directory(path);
  std::vector<Path> files;
  if (is_folder) {
    std::error_code unreadable;
    files.assign(fs::directory_iterator(path, unreadable), fs::directory_iterator());
  } else {
    for (const std::string& part : gguf_part_names(path.string())) files.emplace_back(part);
  }
  for (const Path& file : files) {
    struct stat status{};
    if (stat(file.c_str(), &status) != 0 && !is_folder) fail_on("open", file);
    if (!S_ISREG(status.st_mode)) continue;
    model.bytes += status.st_size;
    model.modified = std::max<int64_t>(model.modified, status.st_mtime);
  }
  return model;
}

std::vector<InstalledModel> installed_models() {
  std::vector<InstalledModel> models = ollama_models([](const std::string&) { return true; });
  for (const std::string& repository : cached_repositories()) {
    std::ranges::move(models_of_repository(repository), std::back_inserter(models));
  }
  std::ranges::sort(models, {}, &InstalledModel::name);
  return models;
}

std::optional<InstalledModel> find_installed(std::string_view name) {
  constexpr std::string_view latest = ":latest";
  if (name.ends_with(latest)) name.remove_suffix(latest.size());
  if (auto model = find_in_hub_cache(name)) return model;
  const std::string tagged = text("{}{}", name, name.find(':', name.rfind('/') + 1) == name.npos ? latest : "");
  const auto ollamas = ollama_models([&](const std::string& each) { return is_same_name(each, tagged); });
  if (!ollamas.empty()) return ollamas.front();
  const std::optional<std::string> expanded = expand_name(name);
  return expanded ? find_in_hub_cache(*expanded) : find_without_org(name);
}

std::vector<std::string> known_model_names() {
  std::vector<std::string> names;
  for (const InstalledModel& model : installed_models()) {
    names.push_back(model.name);
    if (model.store == InstalledModel::Store::hub) names.push_back(model.name.substr(model.name.find('/') + 1));
  }
  std::ranges::copy(short_names(), std::back_inserter(names));
  return names;
}

uint64_t remove_installed(const InstalledModel& model) {
  if (model.store == InstalledModel::Store::ollama) {
    fail("{0} belongs to Ollama, whose files silt only reads; remove it with: ollama rm {0}", model.name);
  }
  const std::optional<HubName> name = parse_hub_name(model.name);
  if (model.store != InstalledModel::Store::hub || !name) fail("{} is not a downloaded model", model.name);
  try {
    const RepositoryCache cache(name->repository);
    std::set<std::string> parts;
    for (const Path& snapshot : cache.snapshots()) {
      const std::string file = model.path.lexically_relative(snapshot);
      if (!stays_inside(file)) continue;
      for (const std::string& part : gguf_part_names(file)) parts.insert(part);
    }
    const bool is_last = models_of_repository(name->repository).size() == 1;
    return cache.remove([&](const std::string& file) {
      if (name->quantization.empty()) return !file.ends_with(".gguf");
      return parts.contains(file) || (is_last && file.ends_with(".gguf") && gguf_models({file}).empty());
    });
  } catch (const fs::filesystem_error& error) {
    fail("cannot remove {}: {}", error.path1().string(), error.code().message());
  }
}

}  // namespace silt
