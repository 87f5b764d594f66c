// Teaching and forgetting in the terminal, for the commands and for chat.
#pragma once

#include "cli/options.h"
#include "learn/learner.h"

namespace silt {

// Refuses empty and overlong text.
TeachingInput typed_input(std::string_view typed);

// Each shows its progress and prints what became of the facts. The first fails if none was learned.
void teach(Assistant& assistant, const ModelOptions& options, const TeachingInput& input);
void forget(Assistant& assistant, const ModelOptions& options, std::span<const std::string> ids);
void forget_all(const Model& model, const ModelOptions& options);

void list_facts(const Model& model, const ModelOptions& options);

}  // namespace silt
