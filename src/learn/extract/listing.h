// Has the model list a text's facts, each as a sentence that stands on its own.
#pragma once

#include "learn/common/model_runner.h"

namespace silt {

// Whether the sentence starts with a word such as "She" or "Its", which points to an earlier one.
bool leans_on_earlier(std::string_view sentence);

// Those of `listed` that are grounded: every word is from the sentence or the earlier one. If they leave out a part of
// the sentence, the sentence itself is the better fact.
std::vector<std::string> grounded_facts(std::vector<std::string> listed, const std::string& sentence,
                                        const std::string& earlier);

// A simple sentence is taken as it is.
std::vector<std::string> list_facts(ModelRunner& runner, std::span<const std::string> texts);

}  // namespace silt
