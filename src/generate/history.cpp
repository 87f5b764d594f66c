#include "generate/history.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "chat/json_repair.h"

namespace silt {
namespace {

void append_paragraph(std::string& to, std::string_view paragraph) {
  to.append(to.empty() || paragraph.empty() ? "" : "\n\n").append(paragraph);
}

std::string spell_call(const ToolCall& call, CallFormat format) {
  const JsonValue arguments = arguments_object(call.arguments);
  if (format != CallFormat::xml) {
    const bool is_bare = format == CallFormat::bare_json;
    std::string json =
        JsonValue::object({{"name", call.name}, {is_bare ? "parameters" : "arguments", arguments}}).dump(true);
    return is_bare ? json : "<tool_call>\n" + json + "\n</tool_call>";
  }
  std::string spelled = text("<tool_call>\n<function={}>\n", call.name);
  for (const auto& [key, value] : arguments.members()) {
    const bool is_string = value.is(JsonValue::Kind::string);
    spelled +=
        text("<parameter={}>\n{}\n</parameter>\n", key, is_string ? std::string(value.string()) : value.dump(true));
  }
  return spelled + "</function>\n</tool_call>";
}

}  // namespace

// Templates print no ids, so only its place says which call a result answers.
void tidy_calls(Messages& messages) {
  for (auto caller = messages.begin(); caller != messages.end(); ++caller) {
    if (caller->tool_calls.empty()) continue;
    std::unordered_map<std::string_view, size_t> places;
    for (ToolCall& call : caller->tool_calls) {
      call.arguments = arguments_object(call.arguments).dump();
      places.emplace(call.id, places.size());
    }
    const auto end = std::find_if(caller + 1, messages.end(), [](const Message& next) { return next.role != "tool"; });
    std::ranges::stable_sort(caller + 1, end, {}, [&](const Message& result) {
      const auto found = places.find(result.tool_call_id);
      return found == places.end() ? places.size() : found->second;
    });
  }
}

// Moving a late one to the front would change all that was computed after the first. Where the template refuses it, it
// joins the message before: a user's turn of its own would end a tool loop.
Messages place_system_messages(Messages messages, bool allow_late) {
  Messages placed;
  for (Message& message : messages) {
    if (message.role == "developer") message.role = "system";
    if (message.role != "system" || placed.empty()) {
      placed.push_back(std::move(message));
    } else if (placed.back().role == "system") {
      placed.back().content += "\n\n" + message.content;
    } else if (allow_late) {
      placed.push_back({"system", std::move(message.content)});
    } else {
      const std::string marked = "<system>\n" + message.content + "\n</system>";
      if (placed.back().role == "assistant") {
        placed.push_back({"user", marked});
      } else {
        placed.back().content += "\n\n" + marked;
      }
    }
  }
  return placed;
}

Messages separate_calls(Messages messages) {
  Messages separate;
  for (auto next = messages.begin(); next != messages.end();) {
    std::vector<ToolCall> calls = std::exchange(next->tool_calls, {});
    separate.push_back(std::move(*next++));
    for (ToolCall& call : calls) {
      if (&call != calls.data()) separate.push_back({"assistant"});
      const bool is_answered = next != messages.end() && next->role == "tool" && next->tool_call_id == call.id;
      separate.back().tool_calls.push_back(std::move(call));
      if (is_answered) separate.push_back(std::move(*next++));
    }
  }
  return separate;
}

void spell_calls(Messages& messages, CallFormat format) {
  for (Message& message : messages) {
    for (const ToolCall& call : std::exchange(message.tool_calls, {})) {
      message.content.append(message.content.empty() ? "" : "\n").append(spell_call(call, format));
    }
  }
}

Messages spell_results(Messages messages) {
  Messages spelled;
  bool after_result = false;
  for (Message& message : messages) {
    const bool is_result = message.role == "tool";
    if (!is_result) {
      spelled.push_back(std::move(message));
    } else {
      Message& turn = after_result ? spelled.back() : spelled.emplace_back(Message{"user"});
      turn.content += after_result ? "\n<tool_response>\n" : "<tool_response>\n";
      turn.append(message);
      turn.content += "\n</tool_response>";
    }
    after_result = is_result;
  }
  return spelled;
}

void spell_tools(Messages& messages, const JsonValue& tools) {
  std::string guide = "You can call these tools:\n";
  for (const JsonValue& tool : tools.items()) guide += tool["function"].dump(true) + "\n";
  guide +=
      "\nTo call one, write:\n<tool_call>\n{\"name\": \"the tool's name\", \"arguments\": {\"a parameter\": \"its "
      "value\"}}\n</tool_call>\nIts result comes back in <tool_response> tags. If you need no tool, just answer.";
  if (first_turn(messages) == messages.begin()) messages.insert(messages.begin(), {"system"});
  append_paragraph(messages.front().content, guide);
}

Messages::const_iterator first_turn(const Messages& messages) {
  return messages.begin() + (!messages.empty() && messages.front().role == "system" ? 1 : 0);
}

void add_opening_turn(Messages& messages) {
  messages.insert(first_turn(messages), {"user", "[Earlier messages are not shown. Continue.]"});
}

Messages alternate_turns(Messages messages, CallFormat format) {
  spell_calls(messages, format);
  Messages turns;
  for (Message& message : spell_results(std::move(messages))) {
    const std::string role = message.role == "assistant" ? "assistant" : "user";
    if (turns.empty() || turns.back().role != role) turns.push_back({role});
    if (!turns.back().is_empty() && !message.is_empty()) turns.back().content += "\n\n";
    turns.back().append(message);
  }
  if (turns.empty() || turns.front().role != "user") add_opening_turn(turns);
  return turns;
}

}  // namespace silt
