// Brings facts that were taught to other weights into a change.
#pragma once

#include "learn/change.h"
#include "learn/learner.h"

namespace silt {

// Carries the waiting facts, which are also those of the pocket's relatives, and then all of `source`'s. A group keeps
// its neurons if they pass the judge on these weights, and is otherwise taught again. A fact that is missed goes on
// waiting.
std::vector<Verdict> carry_facts(Change& change, const Path& path, const Model& model, const PocketContents& source);

// The same before a lesson: only the waiting facts that these weights have not missed yet.
std::vector<Verdict> carry_untried_facts(Change& change, const Path& path, const Model& model);

}  // namespace silt
