// The responses that a client may refer to later. They are kept in memory only, and apart for each API key.
#pragma once

#include <list>
#include <map>
#include <mutex>
#include <unordered_map>

#include "formats/json_value.h"

namespace silt {

// Safe to use from several threads. When it is full, the key that holds the most loses its least recently used.
class ResponseStore {
 public:
  static constexpr size_t default_bytes = 256'000'000;

  explicit ResponseStore(size_t max_bytes = default_bytes) : max_bytes_(max_bytes) {}

  // `input` has the items that the request added to those of the response's `previous_response_id`.
  void save(int key, const JsonValue& response, const JsonValue& input);

  std::optional<std::string> find(int key, const std::string& id);     // as JSON
  std::optional<JsonValue> find_item(int key, const std::string& id);  // of a response's output
  bool erase(int key, const std::string& id);

  // All items of the conversation that ends with this response, unless some are gone.
  std::optional<std::vector<JsonValue>> conversation(int key, const std::string& id);

 private:
  struct Entry {
    std::string id;
    std::string previous;
    std::string response;
    std::string input;
    std::vector<std::string> item_ids;
    size_t bytes = 0;
  };
  using Place = std::list<Entry>::iterator;
  struct Shelf {
    std::list<Entry> entries;  // the next to go comes first
    std::unordered_map<std::string, Place> by_id;
    std::unordered_map<std::string, Place> by_item;
    size_t bytes = 0;
  };

  static std::vector<Place> renew_conversation(Shelf& shelf, const std::string& id);
  void drop(Shelf& shelf, Place place);

  size_t max_bytes_;
  std::mutex mutex_;
  std::map<int, Shelf> shelves_;
  size_t bytes_ = 0;
};

}  // namespace silt
