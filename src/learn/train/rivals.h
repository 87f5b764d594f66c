// Groups with similar questions are rivals, and each one's router is fitted to refuse the others' questions. A router
// depends on nothing else outside its group, so a change refits only the few whose rivals change.
#pragma once

#include <set>

#include "learn/train/router.h"
#include "learn/train/row_cache.h"

namespace silt {

class RouterTrainer {
 public:
  RouterTrainer(ModelRunner& runner, const Background& background)
      : runner_(runner), background_(background), rows_(runner) {}

  // Sets their centroids and routers, as if each were alone.
  void fit_alone(std::span<Group> groups);

  // After `added` came into the pocket with routers from fit_alone(), and any groups left it.
  void settle_rivals(PocketContents& pocket, const std::set<std::string>& added);

  HostTensor plain_rows(const Group& group);
  void store_rows(const PocketContents& pocket) { rows_.store(pocket); }

 private:
  std::vector<Group*> update_rivals(PocketContents& pocket, const std::set<std::string>& added);

  ModelRunner& runner_;
  const Background& background_;
  RowCache rows_;
};

}  // namespace silt
