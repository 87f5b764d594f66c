#include "hub/cache.h"

#include <algorithm>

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

std::vector<std::string> files_in(const Path& snapshot) {
  std::vector<std::string> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(snapshot)) {
    if (fs::is_regular_file(entry.path())) files.push_back(entry.path().lexically_relative(snapshot));
  }
  return files;
}

}  // namespace silt
