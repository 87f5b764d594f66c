// Asks the model its new facts, by free generation, with each subject's neurons on alone.
#pragma once

#include "learn/common/model_runner.h"
#include "pocket/fact.h"

namespace silt {

// Whether a reply holds most of the answer's words.
bool gives_answer(std::string_view reply, std::string_view answer);

// For each subject and each of its facts, why the fact is missed; empty if it is not.
std::vector<std::vector<std::string>> judge(ModelRunner& runner, std::span<const Subject* const> subjects);

}  // namespace silt
