// Writes a reply as one of the APIs wants it: as events while it comes, or as one value at its end.
#pragma once

#include "server/routes/completion_request.h"
#include "server/routes/response_store.h"

namespace silt {

std::string random_id(std::string_view prefix);

// One server-sent event. The name may be empty.
std::string event(std::string_view name, const JsonValue& data);
inline constexpr std::string_view last_event = "data: [DONE]\n\n";

// The body of an error, which both OpenAI's and Anthropic's clients read.
JsonValue error_body(int status, std::string_view message, std::string_view code = {});

class ReplyWriter {
 public:
  struct Setting {
    const Tokenizer& tokenizer;
    ImageProcessor& images;
    std::string model;
    ResponseStore& store;
    int key;  // the request's
    std::chrono::steady_clock::time_point received;
    std::chrono::nanoseconds load_time{};  // of the model and the pocket
  };

  ReplyWriter(Setting setting, const CompletionRequest& ask)
      : setting_(std::move(setting)), choices_(ask.choices()), choices_per_prompt_(ask.choices_per_prompt) {}
  virtual ~ReplyWriter() = default;

  virtual std::string_view stream_type() const { return "text/event-stream"; }

  // Returns the events that it causes.
  std::string add(Update update);

  // An event that adds nothing. Clients give up on a stream without events, and do not count comments.
  std::string keep_alive();

  // Once all choices have ended, or one has failed.
  const std::optional<Ending>& ending() const { return ending_; }
  Usage usage() const;

  // Once it has ended well.
  virtual JsonValue whole() const = 0;

 protected:
  // A run of reasoning or of answer, or one call.
  struct Block {
    enum class Kind : uint8_t { reasoning, answer, call };

    Kind kind;
    std::string id;
    std::string name;         // of the tool
    std::string text;         // or the call's arguments
    bool is_cut_off = false;  // a call that never ended, and is dropped once it is closed
  };

  struct Choice {
    std::vector<Block> blocks;
    std::vector<Sampled> scores;
    Usage usage;
    std::optional<Ending> ending;
    bool has_begun = false;
    bool block_is_open = false;
    size_t scores_taken = 0;

    std::string joined(Block::Kind kind) const;
  };

  // These are about the current choice, and those that take a block about its last.
  virtual void begin() {}
  virtual void open_block(const Block& /*block*/) {}
  virtual void extend_block(const Block& block, const std::string& added) = 0;
  virtual void close_block(const Block& /*block*/) {}
  virtual void idle() = 0;
  virtual void end() = 0;
  virtual void report_error(const JsonValue& body) { emit("", body); }

  void emit(std::string_view name, const JsonValue& data) { events_ += event(name, data); }
  const Choice& choice() const { return choices_[current_]; }
  int last_index() const { return static_cast<int>(choice().blocks.size()) - 1; }

  // The scored tokens that have come since the last call.
  std::span<const Sampled> take_scores();
  JsonValue describe_scores(std::span<const Sampled> scores) const;  // as OpenAI's chat API does

  Setting setting_;
  int64_t created_ = std::time(nullptr);
  std::vector<Choice> choices_;
  int current_ = 0;
  std::string events_;

 private:
  Choice& turn_to(int index);
  void write(const ReplyPiece& piece);
  void close_last_block();

  int choices_per_prompt_;
  std::optional<Ending> ending_;
};

// Each reads a request of one API into `ask`, and returns the writer of its reply.
using Api = std::unique_ptr<ReplyWriter>(Fields& body, CompletionRequest& ask, const ReplyWriter::Setting& setting);
Api read_chat_completion, read_completion, read_response, read_message;

}  // namespace silt
