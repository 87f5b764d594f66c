#include "export/staging.h"

#include <algorithm>

#include "base/error.h"
#include "base/system.h"

namespace silt {
namespace {

namespace fs = std::filesystem;

Path resolved(const Path& path) {
  const Path whole = fs::weakly_canonical(fs::absolute(path));
  return whole.has_filename() ? whole : whole.parent_path();
}

bool lies_within(const Path& inner, const Path& outer) {
  return std::ranges::mismatch(outer, inner).in1 == outer.end();
}

}  // namespace

Staging::Staging(const Path& target, Container container, bool replace, std::span<const Path> sources)
    : target_(resolved(target)),
      folder_(target_.string() + ".silt-partial"),
      is_folder_(container == Container::safetensors),
      replace_(replace) {
  for (const Path& source : sources) {
    const Path real = resolved(source);
    if (lies_within(target_, real) || lies_within(real, target_) || lies_within(real, folder_)) {
      fail("an export to {} would change its own source, {}; choose another place", target.string(), source.string());
    }
  }
  if (is_folder_ && target_.extension() == ".gguf") {
    fail("an export keeps its model's format, so this one is a folder; give it a name without .gguf");
  }
  check_target();
  if (!lock_.emplace(folder_ / "lock", FileLock::Mode::try_once).held()) {
    fail("another export to {} is running", target.string());
  }
  fs::remove_all(path());
  if (is_folder_) fs::create_directory(path());
}

Staging::~Staging() {
  std::error_code ignored;  // the next export clears it
  fs::remove_all(folder_, ignored);
}

void Staging::check_target() const {
  if (!fs::exists(target_)) return;
  const bool is_model =
      is_folder_ ? fs::is_directory(target_) && (fs::is_empty(target_) || fs::exists(target_ / "config.json"))
                 : fs::is_regular_file(target_);
  if (!is_model) {
    fail("{} exists, and is no model's {}; choose another name", target_.string(), is_folder_ ? "folder" : "file");
  }
  if (!replace_ && !fs::is_empty(target_)) fail("{} exists; --force replaces it", target_.string());
}

void Staging::require_room(size_t bytes) const {
  if (const size_t room = fs::space(folder_).available; bytes > room) {
    fail("the export needs {}, but the disk of {} has {} free", human_bytes(static_cast<double>(bytes)),
         target_.parent_path().string(), human_bytes(static_cast<double>(room)));
  }
}

void Staging::publish() {
  check_target();
  // A rename cannot replace a folder that holds files. After an exchange the old one goes with the staging folder.
  const bool exchange = is_folder_ && fs::exists(target_) && !fs::is_empty(target_);
  if ((is_folder_ && !sync_folder(path())) || !move_path(path(), target_, exchange ? Move::exchange : Move::replace)) {
    fail_on(exchange ? "replace" : "write", target_);
  }
  sync_folder(target_.parent_path());  // if this fails, a power cut can only bring the old state back
}

}  // namespace silt
