#include "hub/hub.h"

#include <strings.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/spelling.h"
#include "base/system.h"
#include "formats/appendix.h"
#include "formats/gguf.h"
#include "formats/safetensors.h"
#include "hub/cache.h"
#include "hub/installed.h"
#include "hub/preview.h"
#include "hub/remote.h"
#include "hub/selection.h"
#include "hub/short_names.h"

namespace silt {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

const Names required_files{"config.json", "tokenizer.json"};
const Names optional_files{"generation_config.json",
                           "tokenizer_config.json",
                           "special_tokens_map.json",
                           "chat_template.jinja",
                           "chat_template.json",
                           "preprocessor_config.json",
                           "processor_config.json",
                           safetensors_index_name,
                           appendix_file_name,
                           "modules.json",
                           "1_Pooling/config.json",
                           "sentence_bert_config.json",
                           "config_sentence_transformers.json"};

bool offline() {
  const std::string value = environment("HF_HUB_OFFLINE").value_or("");
  return std::ranges::any_of(std::array{"1", "on", "yes", "true"},
                             [&](const char* word) { return strcasecmp(value.c_str(), word) == 0; });
}

std::string list_of(const Names& names) {
  constexpr size_t max_shown = 40;
  std::string list;
  for (size_t index = 0; index < std::min(names.size(), max_shown); ++index) {
    list += (index == 0 ? "" : ", ") + printable(names[index]);
  }
  return names.empty() ? "none" : names.size() > max_shown ? list + ", ..." : list;
}

class Pull {
 public:
  Pull(const HubName& name, const DownloadProgress& progress)
      : name_(name),
        progress_(progress),
        cache_(name.repository),
        revision_(fetch_main_revision(name.repository, progress)) {
    for (const auto& [file, unused] : revision_.files) listed_.push_back(file);
  }

  Path run() const {
    Path model = name_.quantization.empty() ? pull_folder() : pull_gguf();
    cache_.set_main(revision_.commit);
    return model;
  }

 private:
  bool lists(const std::string& file) const { return revision_.files.contains(file); }

  // A download that is much larger than a header has its `preview` first.
  void fetch(const Names& files, const std::function<void()>& preview = {}) const {
    constexpr uint64_t min_previewed_bytes = 16'000'000;
    uint64_t missing = 0;
    for (const std::string& file : files) {
      if (!lists(file)) fail("{} has no {}", name_.repository, printable(file));
      if (revision_.files.at(file).checksum.empty()) {
        fail("the hub gives no checksum for {} of {}; if the model is gated, accept its terms and set HF_TOKEN",
             printable(file), name_.repository);
      }
      if (!cache_.has_blob(revision_.files.at(file).checksum)) missing += revision_.files.at(file).size;
    }
    if (preview && missing >= min_previewed_bytes) preview();
    for (const std::string& file : files) {
      cache_.add(revision_.commit, file, revision_.files.at(file).checksum,
                 [&](const Path& partial) { fetch_file(revision_, file, partial, progress_); });
    }
  }

  // The weights come last, so a snapshot that has them is complete.
  Path pull_folder() const {
    if (!lists(safetensors_index_name) && !lists(safetensors_single_name)) {
      const Names models = gguf_models(listed_);
      if (models.empty()) fail("{} has neither safetensors weights nor a GGUF file", name_.repository);
      fail("{0} holds GGUF files; choose one, as in {0}:Q4_K_M. It has {1}", name_.repository, list_of(models));
    }
    Names small = required_files;
    std::ranges::copy_if(optional_files, std::back_inserter(small), [&](const auto& file) { return lists(file); });
    fetch(small);
    Path snapshot = cache_.snapshot(revision_.commit);
    fetch(safetensors_shard_names(snapshot), [&] { preview_folder(revision_, snapshot, progress_); });
    return snapshot;
  }

  Path pull_gguf() const {
    const Names models = gguf_models(listed_, name_.quantization);
    if (models.empty()) {
      fail("{} has no GGUF file for {}. It has {}", name_.repository, name_.quantization,
           list_of(gguf_models(listed_)));
    }
    if (models.size() > 1) {
      fail("{} has several files for {}; put one's name after the colon: {}", name_.repository, name_.quantization,
           list_of(models));
    }
    Names files = gguf_part_names(models.front());
    if (gguf_models(models).empty()) {  // an MTP head, which was asked for by its name
      fetch(files);
      return cache_.snapshot(revision_.commit) / models.front();
    }
    if (const Names projectors = projectors_for(listed_, models.front()); !projectors.empty()) {
      files.insert(files.begin(), projectors.front());
    }
    fetch(files, [&] { preview_gguf(revision_, models.front(), progress_); });
    return cache_.snapshot(revision_.commit) / models.front();
  }

  const HubName& name_;
  const DownloadProgress& progress_;
  RepositoryCache cache_;
  HubRevision revision_;
  Names listed_;
};

Path obtain(const HubName& name, bool cached_will_do, const DownloadProgress& progress) {
  try {
    if (const auto cached = cached_will_do ? find_cached(name) : std::nullopt) return *cached;
    if (offline()) fail("cannot download {}: HF_HUB_OFFLINE is set", name.repository);
    return Pull(name, progress).run();
  } catch (const fs::filesystem_error& error) {
    fail("cannot use the cache at {}: {}", error.path1().string(), error.code().message());
  }
}

}  // namespace

std::optional<Path> find_cached(const HubName& name) {
  for (const Path& snapshot : RepositoryCache(name.repository).snapshots()) {
    const auto has_all = [&](const Names& files) {
      return std::ranges::all_of(files, [&](const std::string& file) { return fs::exists(snapshot / file); });
    };
    if (name.quantization.empty()) {
      if (has_all(required_files) && has_all(safetensors_shard_names(snapshot))) return snapshot;
    } else if (const Names models = gguf_models(files_in(snapshot), name.quantization); models.size() == 1) {
      if (has_all(gguf_part_names(models.front()))) return snapshot / models.front();
    }
  }
  return std::nullopt;
}

Path locate_model(std::string_view name, const DownloadProgress& progress) {
  std::error_code unreadable;
  if (fs::exists(name, unreadable)) return name;
  if (const auto installed = find_installed(name)) return installed->path;
  const auto hub_name = parse_hub_name(expand_name(name).value_or(std::string(name)));
  if (!hub_name || hub_name->repository.ends_with(".gguf")) {
    fail("there is no file or folder {}, and it is not a hub name such as org/name or org/name:Q4_K_M{}", name,
         suggestion(name, known_model_names()));
  }
  return obtain(*hub_name, true, progress);
}

Path pull_model(std::string_view name, const DownloadProgress& progress) {
  auto hub_name = parse_hub_name(expand_name(name).value_or(std::string(name)));
  if (const auto installed = hub_name ? std::nullopt : find_installed(name)) hub_name = parse_hub_name(installed->name);
  if (!hub_name) {
    fail("{} is not a hub name such as org/name or org/name:Q4_K_M{}", name, suggestion(name, short_names()));
  }
  return obtain(*hub_name, false, progress);
}

}  // namespace silt
