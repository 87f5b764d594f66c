#include "hub/cache.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/system.h"

namespace silt {
namespace {

namespace fs = std::filesystem;

constexpr size_t max_ref_bytes = 1024;

Path user_home() {
  if (const auto home = environment("HOME")) return *home;
  fail("there is no folder for downloaded models: set HF_HOME or HOME");
}

std::optional<Path> folder_variable(const char* name) {
  const auto value = environment(name);
  if (value && value->starts_with("~/")) return user_home() / value->substr(2);
  return value;
}

Path cache_root() {
  for (const char* name : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}) {
    if (const auto folder = folder_variable(name)) return *folder;
  }
  return hub_home() / "hub";
}

}  // namespace

Path hub_home() {
  if (const auto home = folder_variable("HF_HOME")) return *home;
  if (const auto cache = folder_variable("XDG_CACHE_HOME")) return *cache / "huggingface";
  return user_home() / ".cache/huggingface";
}

RepositoryCache::RepositoryCache(const std::string& repository) {
  const std::string name = "models--" + std::string(repository).replace(repository.find('/'), 1, "--");
  folder_ = cache_root() / name;
  locks_ = cache_root() / ".locks" / name;
}

std::vector<Path> RepositoryCache::snapshots() const {
  if (!fs::is_directory(folder_ / "snapshots")) return {};
  const Path reference = folder_ / "refs/main";
  const std::string main = fs::exists(reference) ? read_file(reference, max_ref_bytes) : "";
  std::vector<std::tuple<bool, fs::file_time_type, Path>> ranked;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_ / "snapshots")) {
    if (entry.is_directory()) ranked.emplace_back(entry.path().filename() == main, entry.last_write_time(), entry);
  }
  std::ranges::sort(ranked, std::greater<>());
  std::vector<Path> folders;
  folders.reserve(ranked.size());
  for (const auto& entry : ranked) folders.push_back(std::get<Path>(entry));
  return folders;
}

void RepositoryCache::add(const std::string& commit, const std::string& file, const std::string& checksum,
                          const std::function<void(const Path& partial)>& complete) const {
  const Path link = snapshot(commit) / file;
  if (fs::exists(link)) return;
  const FileLock lock(locks_ / (checksum + ".lock"), FileLock::Mode::wait);
  if (fs::exists(link)) return;  // another process fetched it meanwhile
  const Path blob = folder_ / "blobs" / checksum;
  if (!fs::exists(blob)) {
    const Path partial = blob.string() + ".incomplete";
    fs::create_directories(blob.parent_path());
    complete(partial);
    fs::rename(partial, blob);
  }
  fs::create_directories(link.parent_path());
  fs::remove(link);  // it may dangle
  fs::create_symlink(blob.lexically_relative(link.parent_path()), link);
}

void RepositoryCache::set_main(const std::string& commit) const {
  const Path reference = folder_ / "refs/main";
  replace_file(reference, commit);
  fs::permissions(reference, fs::perms::group_read | fs::perms::others_read, fs::perm_options::add);
}

uint64_t RepositoryCache::remove(const std::function<bool(const std::string& file)>& is_chosen) const {
  std::set<Path> blobs;
  std::set<Path> kept;
  uint64_t freed = 0;
  for (const Path& snapshot : snapshots()) {
    for (const std::string& file : files_in(snapshot)) {
      const Path link = snapshot / file;
      const bool is_link = fs::is_symlink(link);
      (is_chosen(file) ? blobs : kept).insert(is_link ? folder_ / "blobs" / fs::read_symlink(link).filename() : link);
      if (is_link && is_chosen(file)) fs::remove(link);
    }
  }
  for (const Path& blob : blobs) {
    if (kept.contains(blob) || !fs::exists(blob)) continue;
    freed += fs::is_symlink(blob) ? 0 : fs::file_size(blob);
    fs::remove(blob);
  }
  const bool has_blobs = fs::exists(folder_ / "blobs") && !fs::is_empty(folder_ / "blobs");  // of a running download
  if (kept.empty() && !has_blobs) fs::remove_all(folder_);
  return freed;
}

std::vector<std::string> cached_repositories() {
  constexpr std::string_view prefix = "models--";
  std::vector<std::string> repositories;
  try {
    for (const Path& folder : fs::directory_iterator(cache_root())) {
      std::string name = folder.filename();
      const size_t slash = name.find("--", prefix.size());
      if (name.starts_with(prefix) && slash != std::string::npos) {
        repositories.push_back(name.replace(slash, 2, "/").substr(prefix.size()));
      }
    }
  } catch (const std::runtime_error&) {
    return repositories;
  }
  return repositories;
}

std::vector<std::string> files_in(const Path& snapshot) {
  std::vector<std::string> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(snapshot)) {
    if (fs::is_regular_file(entry.path())) files.push_back(entry.path().lexically_relative(snapshot));
  }
  return files;
}

}  // namespace silt
