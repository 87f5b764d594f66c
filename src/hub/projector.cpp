#include "hub/projector.h"

#include "base/error.h"
#include "hub/ollama_store.h"
#include "hub/selection.h"
#include "vision/tower_files.h"

namespace silt {
namespace {

std::vector<std::string> projector_candidates(const Path& model) {
  const Path folder = std::filesystem::absolute(model).parent_path();
  std::vector<std::string> files;
  if (folder.filename() == "blobs" && model.filename().string().starts_with("sha256-")) {
    for (const InstalledModel& installed : ollama_models([](const std::string&) { return true; })) {
      if (installed.path == model && installed.projector) files.push_back(*installed.projector);
    }
    return files;
  }
  std::error_code unreadable;
  for (const Path& file : std::filesystem::directory_iterator(folder, unreadable)) files.push_back(file);
  if (const Path above = folder.parent_path(); above.parent_path().filename() == "snapshots") {
    for (const Path& file : std::filesystem::directory_iterator(above, unreadable)) files.push_back(file);
  }
  return projectors_for(files, model);
}

}  // namespace

ModelFile open_with_projector(const Path& path, const std::optional<Path>& projector) {
  ModelFile file = open_model_file(path);
  if (projector) {
    file.projector = projector;
    open_vision_tower(file);  // the user hears of a wrong one at once
  }
  if (file.container != Container::gguf || has_vision_tower(file)) return file;
  for (const std::string& candidate : projector_candidates(path)) {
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

}  // namespace silt
