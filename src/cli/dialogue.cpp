#include "cli/dialogue.h"

#include <algorithm>
#include <csignal>

#include "base/error.h"
#include "cli/console.h"
#include "cli/speak.h"

namespace silt {
namespace {

std::atomic<bool> interrupted = false;

// While it lives, Ctrl-C sets `interrupted` instead of ending the program.
class Interruptible {
 public:
  Interruptible() : previous_(std::signal(SIGINT, [](int) { interrupted = true; })) { interrupted = false; }
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible() { std::signal(SIGINT, previous_); }

 private:
  void (*previous_)(int);
};

}  // namespace

Dialogue::Dialogue(Assistant& assistant, ReplyOptions options) : assistant_(assistant), options_(std::move(options)) {
  for (const std::string& file : options_.images) attach(file);
}

void Dialogue::clear() {
  turns_.clear();
  attached_.clear();
}

ImageSize Dialogue::attach(const Path& image) {
  return attached_.emplace_back(PlacedImage{0, assistant_.images().read_file(image)}).file->size;
}

std::vector<Message> Dialogue::messages() const { return with_system(turns_); }

void Dialogue::replace(std::vector<Message> messages) {
  options_.system.reset();
  if (!messages.empty() && messages.front().role == "system") {
    options_.system = messages.front().content;
    messages.erase(messages.begin());
  }
  turns_ = std::move(messages);
}

void Dialogue::answer(const std::string& message) {
  std::vector<Message> turns = turns_;
  turns.push_back({.role = "user", .content = message, .images = attached_});
  reply_after(std::move(turns), retries_ = 0);
  attached_.clear();
}

void Dialogue::retry() {
  std::vector<Message> turns = turns_;
  while (!turns.empty() && turns.back().role != "user") turns.pop_back();
  if (turns.empty()) fail("there is no reply to try again");
  const Message before = turns_.back();
  reply_after(std::move(turns), ++retries_);
  if (turns_.back().content == before.content && turns_.back().reasoning == before.reasoning) {
    note("that is the same reply; a higher temperature varies it, as in /set temperature 0.8");
  }
}

// A seed that the user has set would repeat the reply, so each attempt takes the next.
void Dialogue::reply_after(std::vector<Message> turns, uint64_t attempt) {
  ReplyOptions options = options_;
  if (options.sampling.seed) *options.sampling.seed += attempt;
  const std::vector<Message> messages = with_system(turns);
  const Prompt prompt = assistant_.chat_prompt(messages, {.thinking = options.thinking});
  Request request = make_request(assistant_, prompt, options);
  reuse_state(request, messages);
  const Interruptible interruptible;
  const Reply reply = speak(assistant_, std::move(request), prompt.start, interrupted);
  explain_ending(reply);
  turns.push_back({"assistant", reply.text.answer, reply.text.reasoning});
  turns_ = std::move(turns);
}

std::vector<Message> Dialogue::with_system(std::vector<Message> turns) const {
  if (options_.system) turns.insert(turns.begin(), {"system", *options_.system});
  return turns;
}

// A template may rewrite a reply once another message follows it, so the state is kept from just before the reply.
void Dialogue::reuse_state(Request& request, const std::vector<Message>& messages) {
  const std::vector<ImageMark> images = request.images.marks();
  const auto shared_with = [&](const std::vector<int32_t>& tokens, const std::vector<ImageMark>& marks) {
    return shared_length(tokens, marks, request.prompt, images);
  };
  const int last = static_cast<int>(request.prompt.size()) - 1;
  if (state_ && state_pocket_ == request.pocket &&
      state_->length() <= std::min(shared_with(state_tokens_, state_images_), last)) {
    request.resume = state_->fork();
  }
  Prompt settled = assistant_.chat_prompt(messages, {.thinking = options_.thinking, .add_generation_prompt = false});
  request.checkpoints = {std::min(shared_with(settled.tokens, images), last)};
  request.on_checkpoint = [this, tokens = std::move(settled.tokens), images, pocket = request.pocket](Sequence state) {
    state_ = std::move(state);
    state_tokens_ = tokens;
    state_images_ = images;
    state_pocket_ = pocket;
  };
}

}  // namespace silt
