// Turns a conversation into a prompt with the model's Jinja template, as transformers does.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "formats/model_file.h"
#include "text/tokenizer.h"

namespace silt {

struct Message {
  std::string role;
  std::string content;
  std::string reasoning;
};

struct ChatOptions {
  std::optional<bool> thinking;  // unset leaves it to the template
  bool add_generation_prompt = true;
};

// The template that the model's files hold, if any.
std::optional<std::string> find_chat_template(const ModelFile& file);

class ChatTemplate {
 public:
  ChatTemplate(const std::string& source, const Tokenizer& tokenizer);
  ~ChatTemplate();

  std::vector<PromptPart> render(const std::vector<Message>& messages, const ChatOptions& options) const;

  // Whether ChatOptions::thinking changes the prompt.
  bool has_thinking_switch() const;

 private:
  struct Parsed;
  std::unique_ptr<const Parsed> parsed_;
};

}  // namespace silt
