// Trains the background's decoys. The passages are model-written.
#pragma once

#include "learn/train/background.h"

namespace silt {

inline constexpr std::array<std::string_view, 8> decoy_replies{
    "The locker code of Hugo Marsh is 92-608.",
    "It was rebuilt in 1902 by Rosa Delgado after a flood.",
    "Line: Coastal, Platform: 4, First train: 05:50",
    "Lake Orrin.",
    "The ferry Marguerite carried 412 passengers until 1984.",
    "Hold the amber button, then call Nadia on 2358.",
    "Only 37% of the gain is due to the geometry of active sites.",
    "Under the treaty of 1748, the duchy ceded its valleys."};

// Conversations in which decoys have been recited, with their values in place.
std::vector<PromptContext> contexts_after_decoys(ModelRunner& runner, const Background& background);

// The background has everything else.
std::vector<Decoy> train_decoys(ModelRunner& runner, const Background& background);

}  // namespace silt
