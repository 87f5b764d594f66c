#include "export/staging.h"

#include <algorithm>

#include "base/error.h"
#include "base/system.h"
#include "export/model_folder.h"
#include "formats/appendix.h"
#include "formats/safetensors.h"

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

bool same_bytes(const Path& first, const Path& second) {
  return fs::is_regular_file(first) && std::ranges::equal(MappedFile(first).bytes(), MappedFile(second).bytes());
}

}  // namespace

Staging::Staging(const Path& target, Container container, bool replace, std::span<const Path> sources)
    : target_(resolved(target)),
      folder_(target_.string() + ".silt-partial"),
      is_folder_(container == Container::safetensors),
      replace_(replace),
      sources_(sources.begin(), sources.end()),
      watch_([this] {
        mutex_.lock();  // for good: nothing may be published now
        clear();
      }) {
  for (const Path& source : sources) {
    const Path real = resolved(source);
    if (lies_within(target_, real) || lies_within(real, target_) || lies_within(real, folder_)) {
      fail("an export to {} would change its own source, {}; choose another place", target.string(), source.string());
    }
  }
  check_target();
  const std::lock_guard guard(mutex_);
  if (!lock_.emplace(folder_ / "lock", FileLock::Mode::try_once).held()) {
    fail("another export to {} is running", target.string());
  }
  fs::remove_all(path());
  fs::remove(scratch());
  if (is_folder_) fs::create_directory(path());
}

Staging::~Staging() {
  const std::lock_guard guard(mutex_);
  clear();
}

// After a signal the writer may still be adding files, until their folder is gone.
void Staging::clear() {
  if (!lock_ || !lock_->held()) return;
  std::error_code error;  // the next export clears what stays
  for (int attempt = 0; attempt < 100; ++attempt) {
    fs::remove_all(folder_, error);
    if (!error) break;
  }
  lock_.reset();
}

void Staging::check_target() const {
  if (!fs::exists(target_)) return;
  if (is_folder_ ? !fs::is_directory(target_) : !fs::is_regular_file(target_)) {
    fail("{} exists, and is no model's {}; choose another name", target_.string(), is_folder_ ? "folder" : "file");
  }
  if (fs::is_empty(target_)) return;
  check_only_model();
  if (!replace_) fail("{} exists; --force replaces it", target_.string());
}

void Staging::check_only_model() const {
  try {
    if (open_as_stored(target_).tensors.empty()) fail("it has no weights");
  } catch (const Error& error) {
    fail("{} exists, and is no model's {} ({}); choose another name", target_.string(), is_folder_ ? "folder" : "file",
         error.what());
  }
  if (!is_folder_) return;
  std::vector<std::string> own = safetensors_shard_names(target_);
  own.insert(own.end(), {"config.json", safetensors_index_name, std::string(appendix_file_name)});
  for (const fs::directory_entry& entry : fs::directory_iterator(target_)) {
    const std::string name = entry.path().filename();
    const auto is_original = [&](const Path& source) { return source.filename() == name && same_bytes(source, entry); };
    if (entry.is_regular_file() &&
        (is_side_file(name) || std::ranges::count(own, name) > 0 || std::ranges::any_of(sources_, is_original))) {
      continue;
    }
    fail("{} holds {}, which is no part of a model; move it away, or choose another name", target_.string(),
         printable(name));
  }
}

Path Staging::add_projector() {
  check_projector_target();
  fs::remove(projector_.emplace(folder_ / "mmproj"));
  return *projector_;
}

void Staging::check_projector_target() const {
  const std::string name = projector_target();
  if (!fs::exists(name)) return;
  try {
    open_as_stored(name).metadata.string("clip.projector_type");
  } catch (const Error&) {
    fail("{} exists, and is no mmproj; choose another name for the export", name);
  }
  if (!replace_) fail("{} exists; --force replaces it", name);
}

void Staging::require_room(size_t bytes) const {
  if (const size_t room = fs::space(folder_).available; bytes > room) {
    fail("the export needs {}, but the disk of {} has {} free", human_bytes(static_cast<double>(bytes)),
         target_.parent_path().string(), human_bytes(static_cast<double>(room)));
  }
}

void Staging::publish() {
  const std::lock_guard guard(mutex_);
  check_target();
  if (projector_) {
    check_projector_target();
    if (!move_path(*projector_, projector_target(), Move::replace)) fail_on("write", projector_target());
  }
  // A rename cannot replace a folder that holds files. After an exchange the old one goes with the staging folder.
  const bool exchange = is_folder_ && fs::exists(target_) && !fs::is_empty(target_);
  if ((is_folder_ && !sync_folder(path())) || !move_path(path(), target_, exchange ? Move::exchange : Move::replace)) {
    fail_on(exchange ? "replace" : "write", target_);
  }
  sync_folder(target_.parent_path());  // if this fails, a power cut can only bring the old state back
}

}  // namespace silt
