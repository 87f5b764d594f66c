// Many short completions of few-shot prompts, side by side.
#pragma once

#include "learn/common/model_runner.h"

namespace silt {

struct Completion {
  const CachedPrefix* prefix = nullptr;
  Tokens start;   // follows the prefix; never empty
  int lines = 1;  // it ends with this line
  int max_tokens = 32;
  float temperature = 0;
  uint64_t seed = 0;
  Tokens banned;  // distinct
};

// The last line of each, without space around it; empty if it was not finished. The end of a reply ends a line.
std::vector<std::string> complete(ModelRunner& runner, std::span<const Completion> completions);

// Each text prefilled after the prefix.
std::vector<CachedPrefix> extend(ModelRunner& runner, const CachedPrefix& prefix, std::span<const std::string> texts);

}  // namespace silt
