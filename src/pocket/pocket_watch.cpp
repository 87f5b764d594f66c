#include "pocket/pocket_watch.h"

#include <sys/stat.h>
#include <xxhash.h>

#include <utility>

#include "base/error.h"
#include "base/hash.h"

namespace silt {
namespace {

std::string stamp_of(const Path& path) {
  struct stat status{};
  std::error_code missing;
  const int64_t written = std::filesystem::last_write_time(path, missing).time_since_epoch().count();
  return stat(path.c_str(), &status) == 0 ? text("{} {} {}", status.st_ino, status.st_size, written) : "missing";
}

struct NeuronSummary {
  uint64_t hash = 0;
  size_t bytes = 0;
};

NeuronSummary summarize(const PocketContents& pocket) {
  NeuronSummary result;
  for (const int layer : pocket.layers) result.hash = mix(result.hash, layer);
  for (const auto& [name, group] : pocket.groups) {
    for (const NeuronRows& neurons : group.neurons) {
      for (const std::vector<float>* rows : {&neurons.gate, &neurons.up, &neurons.down}) {
        const size_t bytes = rows->size() * sizeof(float);
        result = {XXH3_64bits_withSeed(rows->data(), bytes, mix(result.hash, bytes)), result.bytes + bytes};
      }
    }
  }
  return result;
}

}  // namespace

PocketWatch::PocketWatch(Engine& engine, std::optional<Path> path, Note note)
    : engine_(engine), path_(std::move(path)), note_(std::move(note)) {
  read();
}

void PocketWatch::read() {
  if (!path_) return;
  const std::string stamp = stamp_of(*path_);
  if (std::exchange(stamp_, stamp) == stamp) return;
  PocketContents pocket = read_pocket(*path_, engine_.model());
  facts_ = std::make_shared<std::vector<Fact>>(pocket.facts());
  waiting_ = pocket.waiting;
  const NeuronSummary neurons = summarize(pocket);
  bytes_ = neurons.bytes;
  if (std::exchange(hash_, neurons.hash) == neurons.hash) return;  // saved states stay valid, as after a new pin
  const std::lock_guard lock(handing_over_);
  unloaded_ = std::make_unique<PocketContents>(std::move(pocket));
}

std::shared_ptr<const std::vector<Fact>> PocketWatch::look() {
  const std::lock_guard lock(reading_);
  try {
    read();
  } catch (const Error& error) {
    note_(text("the facts stay as they were: {}", error.what()));
  }
  return facts_;
}

PocketContents PocketWatch::outline() {
  const std::lock_guard lock(reading_);
  PocketContents pocket{.waiting = waiting_};
  if (!facts_->empty()) pocket.groups[""].facts = *facts_;
  return pocket;
}

PocketView PocketWatch::update() {
  const std::lock_guard lock(handing_over_);
  if (!unloaded_) return {};
  PocketView old = std::exchange(view_, load_pocket_view(engine_.backend(), *unloaded_));
  unloaded_.reset();
  return old;
}

PocketView PocketWatch::view() {
  const std::lock_guard lock(handing_over_);
  return view_;
}

PocketView PocketWatch::take_view() {
  const std::lock_guard lock(handing_over_);
  return std::exchange(view_, {});
}

void PocketWatch::follow() {
  look();
  update();
  engine_.publish(view());
}

}  // namespace silt
