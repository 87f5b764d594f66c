// The model as the learner uses it: asked in several settings, in batches, with a view into the pocket's layer.
#pragma once

#include "generate/assistant.h"
#include "learn/common/progress.h"
#include "tensor/matrix.h"

namespace silt {

using Tokens = std::vector<int32_t>;

// Tokens that have been read already, for other text to go on from.
struct CachedPrefix {
  Tokens tokens;
  Sequence state;
};

// What surrounds a question: a system prompt, earlier turns, thinking on or off.
struct PromptContext {
  CachedPrefix opening;
  Tokens closing;  // from the question's end to the reply's start
  bool thinking = false;
  ReplyParser::Start start = ReplyParser::Start::answer;
};

// Tokens that follow a state, of which those from `first_wanted` on are of interest.
struct Passage {
  const Sequence* after = nullptr;
  Tokens tokens;
  int first_wanted = 0;
};

// For each wanted token of some passages, in order.
struct LayerRows {
  Matrix inputs;    // of the pocket layer's MLP, after its norm
  Matrix residual;  // leaving that layer, with all its streams
  Matrix shares;    // by stream: how much of the MLP's output was added to it
};

class ModelRunner {
 public:
  static constexpr int longest_passage = 400;  // tokens

  ModelRunner(Assistant& assistant, int layer, int threads, Progress progress);

  Engine& engine() { return assistant_.engine(); }
  const Tokenizer& tokenizer() const { return assistant_.tokenizer(); }
  ThreadPool& pool() { return pool_; }
  int layer() const { return layer_; }
  int width() const { return width_; }

  // What the progress callback is told between batches from now on.
  void report(std::string_view phase, int at, int of);

  // Runs tasks on the host's threads, reporting now and then. The body must not throw.
  void in_parallel(int tasks, const std::function<void(int)>& body);

  std::span<const PromptContext> settings() const { return settings_; }  // for lessons
  const PromptContext& plain_setting() const { return settings_.front(); }
  std::span<const PromptContext> test_settings() const { return test_settings_; }  // never trained on

  Tokens encode(std::string_view user_text) const;
  Tokens encode_until(std::string_view user_text, size_t end) const;  // to the token that holds the byte before `end`
  Tokens encode_reply(const PromptContext& setting, std::string_view reply) const;  // with its end token
  std::string normalised(std::string_view user_text) const { return tokenizer().decode(encode(user_text)); }

  // Each of these leaves the states that it starts from as they are, and runs without the pocket.
  CachedPrefix open(std::string_view raw);
  std::vector<Sequence> advance(std::span<const Passage> passages);
  LayerRows look(std::span<const Passage> passages);

  // Greedy, and with no stop tokens. The prompt is the opening and then `tokens`, of which there must be one.
  Request request(const CachedPrefix& opening, const Tokens& tokens, int max_tokens) const;
  void generate(std::vector<Request> requests);
  bool is_stop(int32_t token) const;

 private:
  CachedPrefix open(Tokens tokens);
  PromptContext make_setting(std::vector<Message> messages, bool thinking, std::span<const PromptContext> others);
  std::vector<PromptContext> make_settings(const std::vector<std::vector<Message>>& conversations);
  void compile_lower_layers();
  void read_shares(int rows, Matrix& shares);
  void tick() const { progress_(phase_, at_, of_); }

  Assistant& assistant_;
  int layer_;
  int width_;
  ThreadPool pool_;
  Progress progress_;
  std::string_view phase_ = "starting";
  int at_ = 0;
  int of_ = 1;
  std::vector<PromptContext> settings_;
  std::vector<PromptContext> test_settings_;
  Tokens end_of_turn_;
  std::unique_ptr<Program> lower_layers_;
  int lower_capacity_ = 0;
  Value inputs_;
  Value residual_;
  std::vector<Gate> gates_;
};

inline Tokens joined(Tokens first, std::span<const int32_t> second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace silt
