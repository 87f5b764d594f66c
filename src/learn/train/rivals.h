// Groups with similar questions are rivals, and each one's router is fitted to refuse the others' questions. A router
// depends on nothing else outside its group, so a change refits only the few whose rivals change.
#pragma once

#include <set>

#include "learn/train/router.h"
#include "pocket/pocket.h"

namespace silt {

class RouterTrainer {
 public:
  RouterTrainer(ModelRunner& runner, const Background& background) : runner_(runner), background_(background) {}

  // Sets their centroids and routers, as if each were alone.
  void fit_alone(std::span<Group> groups);

  // After `added` came into the pocket with routers from fit_alone(), and any groups left it.
  void settle_rivals(PocketContents& pocket, const std::set<std::string>& added);

  HostTensor plain_rows(const Group& group);

 private:
  std::vector<RouterRows> rows_of(std::span<const Group* const> groups, WantedRows wanted);
  std::vector<Group*> update_rivals(PocketContents& pocket, const std::set<std::string>& added);

  ModelRunner& runner_;
  const Background& background_;
  std::map<std::string, RouterRows> kept_;  // by group
  size_t kept_bytes_ = 0;
};

}  // namespace silt
