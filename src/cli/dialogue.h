// The messages of a chat, and the model's state after them.
#pragma once

#include "cli/options.h"
#include "generate/assistant.h"

namespace silt {

class Dialogue {
 public:
  Dialogue(Assistant& assistant, ReplyOptions options);

  ReplyOptions& options() { return options_; }  // with the system prompt

  // Beginning with the system prompt, if there is one.
  std::vector<Message> messages() const;
  void replace(std::vector<Message> messages);
  void clear();

  // For the next message.
  ImageSize attach(const Path& image);

  // These print the reply, which Ctrl-C stops. After an error the messages are as they were.
  void answer(const std::string& message);
  void retry();

 private:
  void reply_after(std::vector<Message> turns, uint64_t attempt);
  std::vector<Message> with_system(std::vector<Message> turns) const;
  void reuse_state(Request& request, const std::vector<Message>& messages);

  Assistant& assistant_;
  ReplyOptions options_;
  std::vector<Message> turns_;
  std::vector<PlacedImage> attached_;
  uint64_t retries_ = 0;  // of the last reply
  std::optional<Sequence> state_;
  std::vector<int32_t> state_tokens_;
  std::vector<ImageMark> state_images_;
  PocketView state_pocket_;
};

}  // namespace silt
