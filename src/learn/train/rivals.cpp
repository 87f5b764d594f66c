#include "learn/train/rivals.h"

#include <algorithm>
#include <utility>

namespace silt {

HostTensor RouterTrainer::plain_rows(const Group& group) {
  return rows_.rows_of(std::array{&group}, WantedRows::plain).front().plain;
}

void RouterTrainer::fit_alone(std::span<Group> groups) {
  std::vector<const Group*> listed;
  for (const Group& group : groups) listed.push_back(&group);
  const std::vector<RouterRows> rows = rows_.rows_of(listed, WantedRows::all);
  runner_.in_parallel(static_cast<int>(groups.size()), [&](int at) {
    const Trigger trigger = trigger_of(groups[at]);
    groups[at].centroid = centroid_of(background_, trigger, rows[at]);
    set_router(groups[at], fit_router(background_, trigger, rows[at], {}));
  });
}

// Returns the groups whose rivals changed. A group that has all its old rivals need only be compared with the added
// ones.
std::vector<Group*> RouterTrainer::update_rivals(PocketContents& pocket, const std::set<std::string>& added) {
  using Entry = std::pair<const std::string, Group>;
  std::vector<Entry*> all;
  std::vector<Entry*> fresh;
  for (Entry& entry : pocket.groups) {
    if (entry.second.is_frozen()) continue;
    all.push_back(&entry);
    if (added.contains(entry.first)) fresh.push_back(&entry);
  }
  std::vector<std::vector<std::string>> chosen(all.size());
  runner_.in_parallel(static_cast<int>(all.size()), [&](int at) {
    const auto& [name, group] = *all[at];
    std::vector<Entry*> candidates = fresh;
    bool needs_all = added.contains(name);
    for (const std::string& rival : group.rivals) {
      const auto found = pocket.groups.find(rival);
      needs_all |= found == pocket.groups.end() || found->second.is_frozen();
      if (!needs_all && !added.contains(rival)) candidates.push_back(&*found);
    }
    const std::vector<float> whitened = dot_each(background_.prior(trigger_of(group)).inverse_moment, group.centroid);
    std::vector<std::pair<float, std::string>> similar;
    for (const Entry* other : needs_all ? all : candidates) {
      if (other == all[at] || trigger_of(other->second) != trigger_of(group)) continue;
      const float cosine = dot(whitened, other->second.centroid);
      if (cosine > rivalry(trigger_of(group)).similarity) similar.emplace_back(-cosine, other->first);
    }
    std::ranges::sort(similar);
    similar.resize(std::min<size_t>(similar.size(), rivalry(trigger_of(group)).most));
    for (const auto& [cosine, rival] : similar) chosen[at].push_back(rival);
  });
  std::vector<Group*> changed;
  for (size_t at = 0; at < all.size(); ++at) {
    if (std::exchange(all[at]->second.rivals, chosen[at]) != chosen[at]) changed.push_back(&all[at]->second);
  }
  return changed;
}

void RouterTrainer::settle_rivals(PocketContents& pocket, const std::set<std::string>& added) {
  constexpr size_t part_size = 64;
  const std::vector<Group*> changed = update_rivals(pocket, added);
  for (size_t done = 0; done < changed.size(); done += part_size) {
    runner_.report("telling similar facts apart", static_cast<int>(done), static_cast<int>(changed.size()));
    const std::span<Group* const> part = std::span(changed).subspan(done, std::min(part_size, changed.size() - done));
    const std::vector<RouterRows> rows =
        rows_.rows_of(std::vector<const Group*>(part.begin(), part.end()), WantedRows::all);
    std::vector<std::vector<HostTensor>> rivals(part.size());
    for (size_t at = 0; at < part.size(); ++at) {
      for (const std::string& rival : part[at]->rivals) rivals[at].push_back(plain_rows(pocket.groups.at(rival)));
    }
    runner_.in_parallel(static_cast<int>(part.size()), [&](int at) {
      set_router(*part[at], fit_router(background_, trigger_of(*part[at]), rows[at], rivals[at]));
    });
  }
}

}  // namespace silt
