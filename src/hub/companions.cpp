#include "hub/companions.h"

#include "base/error.h"
#include "hub/ollama_store.h"
#include "hub/selection.h"
#include "vision/tower_files.h"

namespace silt {
namespace {

// Of the manifests that name these weights.
std::vector<InstalledModel> ollama_models_of(const Path& weights) {
  if (weights.parent_path().filename() != "blobs" || !weights.filename().string().starts_with("sha256-")) return {};
  std::vector<InstalledModel> models = ollama_models([](const std::string&) { return true; });
  std::erase_if(models, [&](const InstalledModel& model) { return model.path != weights; });
  return models;
}

std::vector<std::string> projectors_near(const Path& model) {
  const Path folder = std::filesystem::absolute(model).parent_path();
  std::vector<std::string> files;
  std::error_code unreadable;
  for (const Path& file : std::filesystem::directory_iterator(folder, unreadable)) files.push_back(file);
  if (const Path above = folder.parent_path(); above.parent_path().filename() == "snapshots") {
    for (const Path& file : std::filesystem::directory_iterator(above, unreadable)) files.push_back(file);
  }
  return projectors_for(files, model);
}

}  // namespace

ModelFile open_with_companions(const Path& path, const std::optional<Path>& projector) {
  ModelFile file = open_model_file(path);
  if (projector) {
    file.projector = projector;
    open_vision_tower(file);  // the user hears of a wrong one at once
  }
  if (file.container != Container::gguf) return file;
  std::vector<std::string> candidates = projectors_near(path);
  for (const InstalledModel& installed : ollama_models_of(path)) {
    if (installed.projector) candidates.push_back(*installed.projector);
    try {
      if (installed.draft) file.draft = open_draft(*installed.draft, {});
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): replies are the same without it
    }
  }
  if (has_vision_tower(file)) return file;
  for (const std::string& candidate : candidates) {
    try {
      if (!is_projector_for(open_as_stored(candidate), file)) continue;
      file.projector = candidate;
      break;
    } catch (const Error&) {  // which the first image will report, unless another fits
      if (!file.projector) file.projector = candidate;
    }
  }
  return file;
}

std::shared_ptr<const ModelFile> open_draft(const Path& path, std::optional<Type> quantize) {
  const auto file = std::make_shared<ModelFile>(open_model_file(path));
  file->quantize = quantize;
  return file;
}

}  // namespace silt
