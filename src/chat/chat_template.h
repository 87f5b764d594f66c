// Turns a conversation into a prompt with the model's Jinja template, as transformers does.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "chat/message.h"
#include "formats/model_file.h"
#include "tokenizer/tokenizer.h"

namespace silt {

struct ChatOptions {
  std::optional<bool> thinking;  // unset leaves it to the template
  bool add_generation_prompt = true;
  std::string tools;            // a JSON list of tools as OpenAI's API describes them, or empty
  std::string variables;        // a JSON object of further variables, such as reasoning_effort, or empty
  std::optional<int64_t> time;  // for a template that prints the date: seconds since 1970 in UTC; unset is now
};

// The text of `bos_token` and `eos_token`. An empty one is undefined.
struct BoundaryTokens {
  std::string start;
  std::string end;
};

// The template that the model's files hold, if any.
std::optional<std::string> find_chat_template(const ModelFile& file);

// Safe to use from several threads.
class ChatTemplate {
 public:
  ChatTemplate(const std::string& source, const Tokenizer& tokenizer);
  ChatTemplate(const std::string& source, const BoundaryTokens& tokens);
  ~ChatTemplate();

  // All text of the messages and options counts as the user's, except the usual names of roles.
  std::vector<PromptPart> render(const std::vector<Message>& messages, const ChatOptions& options) const;

  // Whether ChatOptions::thinking changes the prompt.
  bool has_thinking_switch() const;

 private:
  struct Parsed;
  std::unique_ptr<Parsed> parsed_;
};

}  // namespace silt
