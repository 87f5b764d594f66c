// Keeps each subject's gate away from the other subjects, refitting only the gates that a change touches.
#pragma once

#include <set>

#include "learn/train/key.h"
#include "pocket/pocket_file.h"

namespace silt {

// A subject's rows are cached from when it is learned until it changes or is forgotten.
void cache_key_rows(const RowCache& cache, const Subject& subject, const KeyRows& support);
void uncache_rows(const RowCache& cache, const Subject& subject);

// `changed` holds the subjects that were added, retrained or removed. Afterwards every gate is what it would be had
// the pocket's subjects all been taught at once.
void settle_rivals(ModelRunner& runner, const Background& background, const Namer& namer, const RowCache& cache,
                   const std::set<std::string>& changed, PocketContents& pocket);

}  // namespace silt
