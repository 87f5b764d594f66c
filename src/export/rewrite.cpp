#include "export/rewrite.h"

#include <algorithm>

#include "base/error.h"
#include "export/export.h"
#include "export/staging.h"
#include "pocket/relatives.h"

namespace silt {
namespace {

size_t largest_shard(const ModelFile& file) {
  size_t largest = 0;
  if (file.container == Container::gguf) return largest;
  for (const std::string& name : safetensors_shard_names(file.path)) {
    largest = std::max<size_t>(largest, std::filesystem::file_size(file.path / name));
  }
  return largest;
}

}  // namespace

void rewrite_export(const Model& model, const std::function<void(const Path& pocket)>& change,
                    const std::function<void(std::string_view phase, int at, int of)>& progress) {
  namespace fs = std::filesystem;
  const ModelFile& file = model.file();
  if (is_in_hub_cache(file.path)) {
    fail(
        "nothing was forgotten, since this export lies in the Hugging Face cache; make a copy with `silt export {} "
        "OUT`, and run `silt forget OUT`",
        file.path.string());
  }
  Staging staging(file.path, file.container, true, {});
  const ModelFile latest = open_model_file(file.path);  // now that no other process can replace it
  if (!latest.appendix || latest.appendix->pocket_metadata != file.appendix->pocket_metadata) {
    fail("{} has just been replaced; try again", file.path.string());
  }
  const Path remaining = staging.scratch();
  change(remaining);
  const Export plan(file, read_pocket(remaining, model), file.appendix->salt);
  staging.require_room(plan.new_bytes());
  const size_t total = plan.new_bytes();
  size_t done = 0;
  plan.write(staging.path(), largest_shard(file), [&](size_t bytes) {
    done = std::min(done + bytes, total);
    progress("rewriting the export", static_cast<int>(1000 * done / total), 1000);
  });
  const ModelFile written = open_model_file(staging.path());
  read_pocket({}, Model(written, nullptr));  // fails unless the base weights are the same
  fs::permissions(staging.path(), fs::status(file.path).permissions());
  staging.publish();
}

}  // namespace silt
