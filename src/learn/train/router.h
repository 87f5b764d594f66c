// A router is a linear classifier that opens on a group's questions. At a turn's end it is two neurons, which write the
// group's marker. On a subject it is a plateau, which adds the value itself.
#pragma once

#include "learn/common/recipe.h"
#include "learn/train/background.h"
#include "learn/train/router_rows.h"

namespace silt {

inline recipe::Rivalry rivalry(Trigger trigger) {
  return trigger == Trigger::subject ? recipe::subject_rivals : recipe::passage_rivals;
}

// How the group's mean row differs from the background's. Its length is 1 in the whitened space.
std::vector<float> centroid_of(const Background& background, Trigger trigger, const RouterRows& rows);

struct Router {
  std::vector<float> weights;  // score above 0 where it is open
  std::vector<float> bias;     // scores about 1 there
};

// `rivals` are other groups' rows that it must refuse.
Router fit_router(const Background& background, Trigger trigger, const RouterRows& rows,
                  std::span<const HostTensor> rivals);

void set_router(Group& group, const Router& fitted);
void set_marker(Group& group, std::span<const float> marker);

// The share of the rows on which the group's router is open far enough to be answered.
float share_claimed(const Group& group, const HostTensor& half_rows);

}  // namespace silt
