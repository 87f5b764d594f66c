#include "pocket/pocket_watch.h"

#include <sys/stat.h>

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

uint64_t hash_of_neurons(const PocketContents& pocket) {
  uint64_t result = 0;
  for (const auto& [name, group] : pocket.groups) {
    for (const NeuronRows& neurons : group.neurons) {
      for (const std::vector<float>* rows : {&neurons.gate, &neurons.up, &neurons.down}) {
        result = hash({reinterpret_cast<const char*>(rows->data()), rows->size() * sizeof(float)}, result);
      }
    }
  }
  return result;
}

}  // namespace

PocketWatch::PocketWatch(Engine& engine, std::optional<Path> path, Note note)
    : engine_(engine), path_(std::move(path)), note_(std::move(note)) {
  read();
  adopt();
}

void PocketWatch::read() {
  if (!path_) return;
  const std::string stamp = stamp_of(*path_);
  if (std::exchange(stamp_, stamp) == stamp) return;
  PocketContents pocket = read_pocket(*path_, engine_.model());
  facts_ = std::make_shared<std::vector<Fact>>(pocket.facts());
  const uint64_t neurons = hash_of_neurons(pocket);
  const std::lock_guard lock(handing_over_);
  unpublished_ = std::make_unique<PocketContents>(std::move(pocket));
  unpublished_hash_ = neurons;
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

void PocketWatch::adopt() {
  std::unique_lock lock(handing_over_);
  const std::unique_ptr<PocketContents> pocket = std::move(unpublished_);
  const uint64_t neurons = unpublished_hash_;
  lock.unlock();
  if (!pocket || (neurons == published_hash_ && published_.lock() == engine_.pocket().neurons)) return;
  publish_pocket(engine_, *pocket);
  published_hash_ = neurons;
  published_ = engine_.pocket().neurons;
}

}  // namespace silt
