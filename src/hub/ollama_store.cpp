#include "hub/ollama_store.h"

#include <algorithm>

#include "base/error.h"
#include "base/system.h"
#include "formats/json_value.h"

namespace silt {
namespace {

namespace fs = std::filesystem;

constexpr size_t max_manifest_bytes = 4'000'000;
constexpr int levels_of_a_name = 4;

std::vector<Path> ollama_stores() {
  if (const auto folder = environment("OLLAMA_MODELS")) return {*folder};
  std::vector<Path> stores{"/usr/share/ollama/.ollama/models"};
  if (const auto home = environment("HOME")) stores.insert(stores.begin(), Path(*home) / ".ollama/models");
  return stores;
}

std::vector<Path> entries_at_depth(const Path& folder, int depth) {
  if (depth == 0) return {folder};
  std::vector<Path> paths;
  std::error_code unreadable;
  for (const Path& entry : fs::directory_iterator(folder, unreadable)) {
    std::ranges::move(entries_at_depth(entry, depth - 1), std::back_inserter(paths));
  }
  return paths;
}

// As `ollama list` shows it.
std::string name_of_manifest(const Path& manifest) {
  const Path model = manifest.parent_path();
  const std::string space = model.parent_path().filename();
  const std::string host = model.parent_path().parent_path().filename();
  const std::string name = text("{}:{}", model.filename().string(), manifest.filename().string());
  if (host != "registry.ollama.ai" && host != "ollama.com") return text("{}/{}/{}", host, space, name);
  return space == "library" ? name : text("{}/{}", space, name);
}

Path blob_of(const Path& store, const JsonValue& reference) {
  const std::string_view digest = reference["digest"].string();
  constexpr size_t prefix = 7;
  if (!digest.starts_with("sha256") || digest.find_first_not_of("0123456789abcdef", prefix) != digest.npos) {
    fail("the digest is malformed");
  }
  return store / "blobs" / text("sha256-{}", digest.substr(std::min(prefix, digest.size())));
}

JsonValue read_manifest(const Path& path) {
  return JsonValue::parse(read_file(path, max_manifest_bytes), "the manifest");
}

InstalledModel model_of_manifest(const Path& store, const std::string& name, const JsonValue& manifest) {
  const auto layers = [&](std::string_view kind) {
    std::vector<Path> blobs;
    for (const JsonValue& layer : manifest["layers"].items()) {
      if (layer["mediaType"].string() != text("application/vnd.ollama.image.{}", kind)) continue;
      blobs.push_back(blob_of(store, layer));
    }
    return blobs;
  };
  const std::vector<Path> weights = layers("model");
  if (weights.size() != 1 || !layers("adapter").empty()) fail("the model is not one GGUF");
  InstalledModel model = describe_files(name, weights.front(), InstalledModel::Store::ollama);
  for (const Path& blob : layers("projector")) model.projector = blob;
  if (const std::vector<Path> drafts = layers("draft"); drafts.size() == 1) model.draft = drafts.front();
  for (const Path& blob : layers("system")) model.system = read_file(blob, max_manifest_bytes);
  for (const Path& blob : layers("params")) model.parameters = read_file(blob, max_manifest_bytes);
  return model;
}

// A manifest may be a list of others, one for each of Ollama's runners, given in place or by their digests.
std::optional<InstalledModel> read_ollama_model(const Path& store, const std::string& name, const Path& path) {
  std::vector<JsonValue> variants{{}};
  for (size_t at = 0; at < variants.size(); ++at) {
    try {
      const JsonValue manifest = at == 0                            ? read_manifest(path)
                                 : variants[at]["layers"].is_null() ? read_manifest(blob_of(store, variants[at]))
                                                                    : variants[at];
      if (at == 0) std::ranges::copy(manifest["manifests"].items(), std::back_inserter(variants));
      InstalledModel model = model_of_manifest(store, name, manifest);
      model.modified = describe_files(name, path, model.store).modified;
      return model;
    } catch (const std::runtime_error&) {
      continue;
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<InstalledModel> ollama_models(const std::function<bool(const std::string& name)>& is_wanted) {
  std::vector<InstalledModel> models;
  for (const Path& store : ollama_stores()) {
    for (const char* folder : {"manifests-v2", "manifests"}) {
      for (const Path& path : entries_at_depth(store / folder, levels_of_a_name)) {
        const std::string name = name_of_manifest(path);
        if (!is_wanted(name) || std::ranges::count(models, name, &InstalledModel::name) > 0) continue;
        if (auto model = read_ollama_model(store, name, path)) models.push_back(std::move(*model));
      }
    }
  }
  return models;
}

}  // namespace silt
