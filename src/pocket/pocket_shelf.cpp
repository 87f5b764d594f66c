#include "pocket/pocket_shelf.h"

#include <algorithm>
#include <utility>

#include "pocket/names.h"

namespace silt {

PocketShelf::PocketShelf(Engine& engine, std::optional<Path> default_path, size_t budget, Note note)
    : engine_(engine),
      budget_(budget),
      note_(std::move(note)),
      default_(std::make_shared<PocketWatch>(engine, std::move(default_path), note_)) {
  engine.reserve_pocket(view(*default_));
}

// A connection may hold on to a pocket a moment longer than the model lives.
PocketShelf::~PocketShelf() {
  default_->take_view();
  for (const Named& each : named_) each.pocket->take_view();
}

std::shared_ptr<PocketWatch> PocketShelf::renew(const std::string& name) {
  const auto found = std::ranges::find(named_, name, &Named::name);
  if (found == named_.end()) return nullptr;
  named_.splice(named_.end(), named_, found);
  return found->pocket;
}

std::shared_ptr<PocketWatch> PocketShelf::open(const std::string& name) {
  std::unique_lock lock(mutex_);
  std::shared_ptr<PocketWatch> pocket = name.empty() ? default_ : renew(name);
  lock.unlock();
  if (!pocket) {
    auto read = std::make_shared<PocketWatch>(engine_, named_pocket_path(engine_.model(), name), note_);
    lock.lock();
    pocket = renew(name);  // another request may have read it meanwhile
    if (!pocket) pocket = named_.emplace_back(Named{name, std::move(read)}).pocket;
    evict();
    lock.unlock();
  }
  pocket->look();
  return pocket;
}

void PocketShelf::evict() {
  size_t bytes = 0;
  for (const Named& each : named_) bytes += each.pocket->bytes();
  for (auto next = named_.begin(); next != named_.end() && (bytes > budget_ || named_.size() > max_pockets);) {
    const auto oldest = next++;
    if (oldest->pocket.use_count() > 1) continue;
    bytes -= std::min(bytes, oldest->pocket->bytes());
    if (PocketView view = oldest->pocket->take_view(); view.neurons) evicted_.push_back(std::move(view));
    named_.erase(oldest);
  }
}

PocketView PocketShelf::view(PocketWatch& pocket) {
  const PocketView old = pocket.update();
  if (old.neurons) has_outdated_ |= current_.erase(old.neurons.get()) > 0;
  PocketView view = pocket.view();
  if (view.neurons) current_.insert(view.neurons.get());
  return view;
}

bool PocketShelf::collect() {
  const std::lock_guard lock(mutex_);
  for (const PocketView& view : evicted_) has_outdated_ |= current_.erase(view.neurons.get()) > 0;
  evicted_.clear();
  return std::exchange(has_outdated_, false);
}

}  // namespace silt
