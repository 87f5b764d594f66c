#include "generate/assistant.h"

#include <future>

#include "base/error.h"

namespace silt {

Assistant::Assistant(ModelFile file, const Placement& placement, const std::optional<std::string>& chat_template,
                     const Note& note)
    : file_(std::move(file)), template_source_(chat_template ? chat_template : find_chat_template(file_)) {
  auto tokenizer = std::async(std::launch::async, [this] { tokenizer_.emplace(file_); });
  engine_ = load_engine(file_, placement, note);
  tokenizer.get();
  engine_->limit_vocabulary(tokenizer_->size());
  images_.emplace(*engine_, *tokenizer_, placement.image_tokens);
}

const ChatTemplate& Assistant::chat_template() {
  if (template_) return *template_;
  if (!template_source_) {
    fail("{} has no chat template; give one with --chat-template, or continue plain text with run --raw",
         file_.path.string());
  }
  template_.emplace(*template_source_, *tokenizer_);
  if (template_->has_thinking_switch()) {
    const std::vector<Message> greeting{{"user", "Hello"}};
    thinks_by_default_ = template_->render(greeting, {}) == template_->render(greeting, {.thinking = true});
  }
  return *template_;
}

Prompt Assistant::raw_prompt(std::string_view raw) const {
  Prompt prompt{tokenizer_->encode(raw, engine_->context())};
  const std::optional<int32_t> start = tokenizer_->start_token();
  if (start && tokenizer_->adds_start_token() && (prompt.tokens.empty() || prompt.tokens.front() != *start)) {
    prompt.tokens.insert(prompt.tokens.begin(), *start);
  }
  return prompt;
}

Prompt Assistant::chat_prompt(const std::vector<Message>& messages, const ChatOptions& options, bool only_counted) {
  std::vector<PromptPart> parts = chat_template().render(messages, options);
  std::vector<SharedImage> images;
  for (const Message& message : messages) {
    for (const PlacedImage& image : message.images) images.push_back(image.file);
  }
  if (!images.empty()) images_->expand(parts, images);
  const ReplyParser::Start start = ReplyParser::start_after(parts);
  const bool switched_on = template_->has_thinking_switch() && options.thinking.value_or(thinks_by_default_);
  Prompt prompt{tokenizer_->encode(parts, only_counted ? std::nullopt : std::optional(engine_->context())),
                start,
                {.thinking = switched_on || start == ReplyParser::Start::thinking,
                 .thinks_by_default = thinks_by_default_ || !template_->has_thinking_switch(),
                 .keeps_reasoning = template_source_->find("preserve_thinking") != std::string::npos}};
  if (!images.empty()) prompt.images = images_->locate(prompt.tokens, images);
  return prompt;
}

Request Assistant::request(const Prompt& prompt, const SamplingChoices& choices) const {
  return {.prompt = prompt.tokens,
          .sampling = choose_sampling(choices, file_, prompt.mode),
          .stop_tokens = tokenizer_->stop_tokens(),
          .pocket = engine_->pocket(),
          .images = prompt.images};
}

}  // namespace silt
