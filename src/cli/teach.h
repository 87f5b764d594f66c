// Teaching and forgetting in the terminal, for the commands and for chat.
#pragma once

#include "cli/options.h"
#include "learn/learner.h"

namespace silt {

// Text, or the name of a file.
Document typed_input(std::string_view typed);

// Shows its progress, prints what became of the facts, and offers to forget those that seem outdated. Fails if none
// was learned.
void teach(Assistant& assistant, const ModelOptions& options, const Document& document, bool replace = false);

// The ids of the facts that the queries mean. Lists those that were not named one by one, and asks unless `agreed`.
std::vector<std::string> choose_facts(const Model& model, const ModelOptions& options,
                                      std::span<const std::string> queries, bool agreed);

void forget(Assistant& assistant, const ModelOptions& options, std::span<const std::string> ids);
void forget_all(const Model& model, const ModelOptions& options);

void list_facts(const Model& model, const ModelOptions& options, std::string_view query = {});

}  // namespace silt
