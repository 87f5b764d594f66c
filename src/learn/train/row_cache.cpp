#include "learn/train/row_cache.h"

#include <algorithm>

#include "base/hash.h"
#include "base/system.h"
#include "learn/common/recipe.h"
#include "learn/train/tensor_cache.h"

namespace silt {
namespace {

constexpr size_t max_kept_bytes = 4'000'000'000;
constexpr size_t max_stored_bytes = 1'000'000'000;

Path rows_folder() { return cache_folder() / "router-rows"; }

std::vector<Path> stored_rows() {
  std::error_code missing;
  return {std::filesystem::directory_iterator(rows_folder(), missing), std::filesystem::directory_iterator()};
}

TensorMap rows_to_tensors(const RouterRows& rows) {
  TensorMap tensors{{"plain", rows.plain},
                    {"accepted", rows.accepted},
                    {"refused", rows.refused},
                    {"words", rows.words},
                    {"weights", make_tensor("", {std::ssize(rows.refusal_weights)}, rows.refusal_weights)}};
  for (auto& [name, tensor] : tensors) tensor.name = name;
  return tensors;
}

RouterRows rows_from_tensors(const TensorMap& tensors) {
  return {tensors.at("plain"), tensors.at("accepted"), tensors.at("refused"), tensors.at("words"),
          tensors.at("weights").to_floats()};
}

}  // namespace

RowCache::RowCache(ModelRunner& runner)
    : runner_(runner),
      key_(hash(runner.engine().backend().name(),
                mix(mix(runner.engine().model().fingerprint(), runner.variant()), recipe::version))),
      room_(std::min<size_t>(available_memory() / 4, max_kept_bytes)) {}

// A group's name does not cover what the model wrote for it.
uint64_t RowCache::key_of(const Group& group) const {
  uint64_t key = key_;
  for (const Fact& fact : group.facts) {
    key = hash(fact.reply, key);
    for (const std::string& question : fact.questions) key = hash(question, key);
    for (const std::string& question : fact.unrelated) key = hash(question, key);
  }
  return key;
}

void RowCache::keep(const Group& group, Entry entry) {
  if (entry.rows.bytes() > room_) return;
  room_ -= entry.rows.bytes();
  kept_.insert_or_assign(group_name(group.facts), std::move(entry));
}

std::optional<RouterRows> RowCache::find(const Group& group, WantedRows wanted) {
  const std::string name = group_name(group.facts);
  const auto found = kept_.find(name);
  if (found != kept_.end() && (wanted == WantedRows::plain || found->second.rows.is_whole())) return found->second.rows;
  const std::optional<TensorMap> tensors = find_cached(rows_folder() / name, key_of(group));
  if (!tensors) return std::nullopt;
  RouterRows rows = rows_from_tensors(*tensors);
  keep(group, {rows, true});
  return rows;
}

std::vector<RouterRows> RowCache::rows_of(std::span<const Group* const> groups, WantedRows wanted) {
  std::vector<RouterRows> rows(groups.size());
  std::vector<const Group*> missing;
  std::vector<size_t> places;
  for (size_t at = 0; at < groups.size(); ++at) {
    if (std::optional<RouterRows> found = find(*groups[at], wanted)) {
      rows[at] = std::move(*found);
    } else {
      missing.push_back(groups[at]);
      places.push_back(at);
    }
  }
  const std::vector<RouterRows> measured = measure_router_rows(runner_, missing, wanted);
  for (size_t at = 0; at < missing.size(); ++at) {
    rows[places[at]] = measured[at];
    keep(*missing[at], {measured[at], false});
  }
  return rows;
}

void RowCache::store(const PocketContents& pocket) {
  if (runner_.engine().backend().traits().is_discrete) return;
  size_t bytes = 0;
  for (const Path& file : stored_rows()) {
    std::error_code failed;
    if (!pocket.groups.contains(file.filename())) std::filesystem::remove(file, failed);
    const size_t size = std::filesystem::file_size(file, failed);
    if (!failed) bytes += size;
  }
  for (auto& [name, entry] : kept_) {
    const auto group = pocket.groups.find(name);
    if (entry.is_stored || !entry.rows.is_whole() || group == pocket.groups.end()) continue;
    bytes += entry.rows.bytes();
    if (bytes > max_stored_bytes) return;
    try_to_cache(rows_folder() / name, rows_to_tensors(entry.rows), key_of(group->second));
    entry.is_stored = true;
  }
}

void prune_cached_rows(const PocketContents& pocket) {
  std::filesystem::remove_all(cache_folder() / "rows-1");  // of lessons for pockets of version 1
  for (const Path& file : stored_rows()) {
    if (!pocket.groups.contains(file.filename())) std::filesystem::remove(file);
  }
}

}  // namespace silt
