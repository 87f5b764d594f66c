// The lines that were typed into chats, for the line editor. A line may repeat a fact, so forgetting reaches them.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "pocket/fact.h"

namespace silt {

// Oldest first.
std::vector<std::string> read_input_history();

// The newest 500 are kept. One of over 2,000 bytes is left out.
void add_to_input_history(const std::string& entry);

// Removes every entry that holds one of these facts, or shares with it a number or any word but the commonest.
void forget_in_input_history(std::span<const Fact> facts);

}  // namespace silt
