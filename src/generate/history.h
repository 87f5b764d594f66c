// Rewrites a conversation's messages into shapes that a chat template takes.
#pragma once

#include "chat/tool_calls.h"

namespace silt {

using Messages = std::vector<Message>;

// Puts results in the order of their calls, and makes the arguments of every call a JSON object.
void tidy_calls(Messages& messages);

// Merges the leading system and developer messages. A later one stays in its place, as a message of its own if allowed.
Messages place_system_messages(Messages messages, bool allow_late);

// Gives each call a message of its own, followed by its result.
Messages separate_calls(Messages messages);

// Writes calls into the text of their messages, in that format.
void spell_calls(Messages& messages, CallFormat format);

// Makes user's messages of the results.
Messages spell_results(Messages messages);

// Describes the tools, and the JSON format of calls, in the system message.
void spell_tools(Messages& messages, const JsonValue& tools);

// The first message after the system's.
Messages::const_iterator first_turn(const Messages& messages);

// Puts a user's message there, which says that earlier ones are missing.
void add_opening_turn(Messages& messages);

// The plainest shape: content alone, from the user and the assistant by turns.
Messages alternate_turns(Messages messages, CallFormat format);

}  // namespace silt
