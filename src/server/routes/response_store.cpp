#include "server/routes/response_store.h"

#include <algorithm>
#include <ranges>

namespace silt {
namespace {

constexpr size_t bytes_per_id = 256;  // with its copies and their nodes

JsonValue parse_stored(const std::string& json) { return JsonValue::parse(json, "a stored response"); }

}  // namespace

void ResponseStore::save(int key, const JsonValue& response, const JsonValue& input) {
  Entry entry{std::string(response["id"].string()), std::string(response["previous_response_id"].string()),
              response.dump(), input.dump()};
  for (const JsonValue& item : response["output"].items()) entry.item_ids.emplace_back(item["id"].string());
  entry.response.shrink_to_fit();
  entry.input.shrink_to_fit();
  entry.bytes = entry.response.capacity() + entry.input.capacity() + bytes_per_id * (entry.item_ids.size() + 2);

  const std::lock_guard lock(mutex_);
  Shelf& shelf = shelves_[key];
  const auto place = shelf.entries.insert(shelf.entries.end(), std::move(entry));
  shelf.by_id[place->id] = place;
  for (const std::string& id : place->item_ids) shelf.by_item[id] = place;
  shelf.bytes += place->bytes;
  bytes_ += place->bytes;
  renew_conversation(shelf, place->id);
  while (bytes_ > max_bytes_) {
    Shelf& fullest = std::ranges::max_element(shelves_, {}, [](const auto& each) { return each.second.bytes; })->second;
    drop(fullest, fullest.entries.begin());
  }
}

// Returns its responses, the latest first, as far as they are there. The earliest will go last, as all others need it.
std::vector<ResponseStore::Place> ResponseStore::renew_conversation(Shelf& shelf, const std::string& id) {
  std::vector<Place> places;
  for (auto found = shelf.by_id.find(id); found != shelf.by_id.end();
       found = shelf.by_id.find(found->second->previous)) {
    shelf.entries.splice(shelf.entries.end(), shelf.entries, places.emplace_back(found->second));
  }
  return places;
}

void ResponseStore::drop(Shelf& shelf, Place place) {
  for (const std::string& id : place->item_ids) shelf.by_item.erase(id);
  shelf.by_id.erase(place->id);
  shelf.bytes -= place->bytes;
  bytes_ -= place->bytes;
  shelf.entries.erase(place);
}

std::optional<std::string> ResponseStore::find(int key, const std::string& id) {
  const std::lock_guard lock(mutex_);
  const Shelf& shelf = shelves_[key];
  const auto found = shelf.by_id.find(id);
  return found == shelf.by_id.end() ? std::nullopt : std::optional(found->second->response);
}

std::optional<JsonValue> ResponseStore::find_item(int key, const std::string& id) {
  std::unique_lock lock(mutex_);
  Shelf& shelf = shelves_[key];
  const auto found = shelf.by_item.find(id);
  if (found == shelf.by_item.end()) return {};
  shelf.entries.splice(shelf.entries.end(), shelf.entries, found->second);
  const std::string response = found->second->response;
  const auto index = std::ranges::find(found->second->item_ids, id) - found->second->item_ids.begin();
  lock.unlock();
  return parse_stored(response)["output"].items()[index];
}

bool ResponseStore::erase(int key, const std::string& id) {
  const std::lock_guard lock(mutex_);
  Shelf& shelf = shelves_[key];
  const auto found = shelf.by_id.find(id);
  if (found == shelf.by_id.end()) return false;
  drop(shelf, found->second);
  return true;
}

std::optional<std::vector<JsonValue>> ResponseStore::conversation(int key, const std::string& id) {
  std::unique_lock lock(mutex_);
  const std::vector<Place> places = renew_conversation(shelves_[key], id);
  if (places.empty() || !places.back()->previous.empty()) return {};
  std::vector<std::pair<std::string, std::string>> turns;
  turns.reserve(places.size());
  for (const auto& place : std::views::reverse(places)) turns.emplace_back(place->input, place->response);
  lock.unlock();
  std::vector<JsonValue> items;
  for (const auto& [input, response] : turns) {
    std::ranges::copy(parse_stored(input).items(), std::back_inserter(items));
    std::ranges::copy(parse_stored(response)["output"].items(), std::back_inserter(items));
  }
  return items;
}

}  // namespace silt
