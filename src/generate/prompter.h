// Makes a prompt of a conversation as clients send it, which is often not as the model's template wants it.
#pragma once

#include <array>

#include "formats/json_value.h"
#include "generate/assistant.h"
#include "generate/history.h"

namespace silt {

inline constexpr auto reasoning_efforts =
    std::to_array<std::string_view>({"minimal", "low", "medium", "high", "xhigh", "max"});

struct Conversation {
  std::vector<Message> messages;
  JsonValue tools = JsonValue::array();  // as OpenAI's chat API describes them
  JsonValue variables = JsonValue::object();
  std::optional<bool> thinking;
  std::optional<size_t> effort;  // in reasoning_efforts
  bool may_continue = true;      // whether an assistant's message at the end is the start of the reply
  bool only_counted = false;     // so it may be of any length
};

struct ConversationPrompt {
  Prompt prompt;
  std::vector<int> landmarks;  // the lengths at which later prompts are likely to part from this one
};

// Safe to use from several threads.
class Prompter {
 public:
  // Tries out what the template accepts.
  explicit Prompter(Assistant& assistant);

  CallFormat call_format() const { return call_format_; }
  ConversationPrompt prompt(Conversation conversation) const;

 private:
  // What the template does with tools. What it lacks is written into the messages.
  struct ToolSupport {
    bool tools = false;
    bool calls = false;
    bool parallel_calls = false;
    bool results = false;
  };

  void try_tools(const ChatTemplate& chat);
  Messages arrange(Messages messages, const JsonValue& tools) const;
  Prompt render_mended(Messages& messages, const ChatOptions& options, bool only_counted) const;
  std::vector<int> find_landmarks(std::span<const int32_t> tokens, std::vector<Message> messages,
                                  ChatOptions options) const;

  Assistant& assistant_;
  CallFormat call_format_ = CallFormat::json;
  ToolSupport shows_;
  bool takes_late_system_ = false;
  bool takes_system_alone_ = false;
  std::vector<size_t> efforts_;        // that the template takes
  std::optional<int32_t> turn_start_;  // the token that begins every message
};

}  // namespace silt
