// A least-recently-used (LRU) cache with a limit on the bytes of its values. Safe to use from several threads.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>

namespace silt {

template <class Key, class Stored>
class LruCache {
 public:
  using Shared = std::shared_ptr<const Stored>;

  explicit LruCache(size_t limit) : limit_(limit) {}

  // Null if it is not there.
  Shared find(const Key& key) {
    const std::lock_guard lock(mutex_);
    const auto found = places_.find(key);
    if (found == places_.end()) return nullptr;
    entries_.splice(entries_.end(), entries_, found->second);
    return found->second->value;
  }

  Shared insert(const Key& key, Stored stored, size_t bytes) {
    Shared value = std::make_shared<const Stored>(std::move(stored));
    const std::lock_guard lock(mutex_);
    if (places_.contains(key)) return value;
    places_[key] = entries_.insert(entries_.end(), {key, value, bytes});
    for (bytes_ += bytes; bytes_ > limit_; entries_.pop_front()) {
      bytes_ -= entries_.front().bytes;
      places_.erase(entries_.front().key);
    }
    return value;
  }

 private:
  struct Entry {
    Key key;
    Shared value;
    size_t bytes;
  };

  std::mutex mutex_;
  size_t limit_;
  size_t bytes_ = 0;
  std::list<Entry> entries_;  // the next to be dropped comes first
  std::map<Key, typename std::list<Entry>::iterator> places_;
};

}  // namespace silt
