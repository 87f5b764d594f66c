// The model as the learner uses it: asked in several contexts, in batches, with a view into the pocket's two layers.
#pragma once

#include "learn/common/chat_format.h"
#include "learn/common/progress.h"
#include "pocket/fact.h"
#include "tensor/matrix.h"

namespace silt {

// Tokens that have been prefilled, for other text to go on from.
struct CachedPrefix {
  Tokens tokens;
  Sequence state;
};

// What surrounds a question: a system prompt, earlier turns, thinking on or off.
struct PromptContext {
  CachedPrefix opening;
  Closing closing;
};

// Added to the output of a pocket's MLP at one token, as its open neurons would.
struct Mark {
  int row = 0;
  std::vector<float> vector;
};

// Tokens that follow a state.
struct Continuation {
  const Sequence* after = nullptr;
  Tokens tokens;
  std::vector<int> wanted;  // rows, ascending
  std::vector<Mark> marks;
};

// For each wanted row of some continuations, in order.
struct LayerRows {
  Matrix inputs;    // of the layer's MLP, after its norm
  Matrix residual;  // leaving the layer, with all its streams; only of the values' layer
  Matrix shares;    // by stream: how much of the MLP's output was added to it
};

class ModelRunner {
 public:
  static constexpr int longest_sequence = 1024;  // tokens

  ModelRunner(Assistant& assistant, PocketLayers layers, int threads, Progress progress);

  Engine& engine() { return assistant_.engine(); }
  const Tokenizer& tokenizer() const { return assistant_.tokenizer(); }
  const ChatFormat& format() const { return format_; }
  ThreadPool& pool() { return pool_; }
  PocketLayers layers() const { return layers_; }
  int width() const { return width_; }
  uint64_t variant() const;  // a hash of the layers and the chat template, which also decide what a model computes

  // What the progress callback is told between batches from now on.
  void report(std::string_view phase, int at, int of);
  void tick() const { progress_(phase_, at_, of_); }

  // Runs tasks on the host's threads, reporting now and then. The body must not throw.
  void in_parallel(int tasks, const std::function<void(int)>& body);

  const Sequence& empty_state() const { return empty_; }
  std::span<const PromptContext> contexts() const { return contexts_; }  // for lessons
  std::span<const PromptContext> plain_contexts() const { return contexts().first(format_.closings.size()); }
  std::span<const PromptContext> long_contexts() const { return contexts().last(format_.closings.size()); }
  const PromptContext& plain_context() const { return contexts_.front(); }
  const PromptContext& test_context() const { return test_contexts_.back(); }  // never trained on

  Tokens encode_raw(std::string_view user_text) const;
  Tokens encode(std::string_view message) const { return encode_raw(format_.lead + std::string(message)); }
  Tokens encode_until(std::string_view message, size_t end) const;  // to the token that holds the byte before `end`
  Tokens encode_reply(const Closing& closing, std::string_view reply) const;  // with its end token

  // Each of these leaves the states that it starts from as they are, and runs without the pocket.
  CachedPrefix open(std::string_view raw);
  CachedPrefix open(Tokens tokens);
  CachedPrefix open(Tokens tokens, const std::array<std::vector<Mark>, pocket_layers>& marks);
  std::vector<Sequence> advance(std::span<const Continuation> texts);
  Sequence state_for_routers(const Continuation& text);           // of the layers up to theirs alone
  LayerRows look(int slot, std::span<const Continuation> texts);  // marks count only for the values' slot

  // Greedy, and with no stop tokens. The prompt is the opening and then `tokens`, of which there must be one.
  Request request(const CachedPrefix& opening, const Tokens& tokens, int max_tokens) const;
  void generate(std::vector<Request> requests);
  bool is_stop(int32_t token) const;

 private:
  // The layers up to one of the pocket's.
  struct Probe {
    std::unique_ptr<Program> program;
    std::optional<Value> marks;
    Value inputs;
    std::optional<Value> residual;
    std::vector<Gate> gates;
  };

  void add_contexts(const std::vector<Message>& messages, std::vector<PromptContext>& contexts);
  Probe compile_probe(int slot);
  static void read_shares(Probe& probe, int rows, Matrix& shares);

  Assistant& assistant_;
  PocketLayers layers_;
  int width_;
  int capacity_;  // rows of a probe
  ChatFormat format_;
  ThreadPool pool_;
  Progress progress_;
  std::string_view phase_ = "starting";
  int at_ = 0;
  int of_ = 1;
  Sequence empty_;
  std::vector<PromptContext> contexts_;
  std::vector<PromptContext> test_contexts_;
  std::array<Probe, pocket_layers> probes_;
};

}  // namespace silt
