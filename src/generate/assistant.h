// A model that is ready to talk: its engine, its tokenizer and its chat template.
#pragma once

#include <optional>

#include "chat/chat_template.h"
#include "chat/reply_parser.h"
#include "engine/placement.h"
#include "engine/scheduler.h"
#include "generate/image_processor.h"

namespace silt {

struct Prompt {
  std::vector<int32_t> tokens;
  ReplyParser::Start start = ReplyParser::Start::raw;
  ReplyMode mode;
  PromptImages images;
};

class Assistant {
 public:
  // `chat_template` replaces the model's own.
  Assistant(ModelFile file, const Placement& placement, const std::optional<std::string>& chat_template,
            const Note& note);

  const ModelFile& file() const { return file_; }
  const Tokenizer& tokenizer() const { return *tokenizer_; }
  Engine& engine() { return *engine_; }
  ImageProcessor& images() { return *images_; }

  // The template is parsed on first use, so that raw prompts work with any. Fails if there is none.
  const ChatTemplate& chat_template();
  const std::optional<std::string>& template_source() const { return template_source_; }

  // These throw PromptTooLong for one that is far longer than the context, unless it is only to be counted.
  Prompt raw_prompt(std::string_view raw) const;
  Prompt chat_prompt(const std::vector<Message>& messages, const ChatOptions& options, bool only_counted = false);

  // With the model's stop tokens, its recommended sampling and the published pocket, and no callbacks.
  Request request(const Prompt& prompt, const SamplingChoices& choices) const;

 private:
  ModelFile file_;
  std::optional<Tokenizer> tokenizer_;
  std::optional<std::string> template_source_;
  std::optional<ChatTemplate> template_;
  bool thinks_by_default_ = false;
  std::unique_ptr<Engine> engine_;
  std::optional<ImageProcessor> images_;
};

}  // namespace silt
