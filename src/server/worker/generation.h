// One reply on its way: from the tokens that the scheduler draws to the updates that a connection sends.
#pragma once

#include <chrono>

#include "generate/call_ban.h"
#include "generate/prompter.h"
#include "generate/reply_decoder.h"
#include "generate/thinking_guard.h"
#include "grammar/token_filter.h"
#include "server/worker/mailbox.h"
#include "server/worker/metrics.h"

namespace silt {

struct Usage {
  int prompt = 0;
  int cached = 0;                           // of the prompt
  int generated = 0;                        // the stop token included
  int reasoning = 0;                        // of those
  std::chrono::nanoseconds prefill_time{};  // from getting a slot to the first token
  std::chrono::nanoseconds decode_time{};   // from there to the last
};

struct Ending {
  enum class Reason : uint8_t { stop, stop_sequence, calls, length, context, cancelled, failed };

  Reason reason;
  std::string detail;  // the stop sequence, or what failed
  int status = 200;

  bool is_error() const { return status != 200; }
  bool is_cut_off() const { return reason == Reason::length || reason == Reason::context; }
};

// A reply's first update comes when it gets a slot, and has only the usage.
struct Update {
  Usage usage;
  ReplyDelta delta;
  std::optional<Sampled> scored;  // a token of the answer, if probabilities were asked for
  std::optional<Ending> ending;
  int choice = 0;
};

struct GenerationOptions {
  SamplingChoices sampling;
  std::vector<TokenCount> biases;
  int max_tokens = INT_MAX;
  std::optional<int> alternatives;  // asks for log probabilities
  ThinkingLimits thinking;
  bool use_pocket = true;
  bool use_cache = true;
  bool ignore_stop_tokens = false;
  int choice = 0;  // which of a request's replies it is
};

// What limits the tokens that may be drawn: one of these, or neither.
struct Constraint {
  std::unique_ptr<TokenFilter> filter;
  const CallBan* ban = nullptr;
  bool leaves_text_free = false;  // whether the filter is only for the calls
};

class Generation {
 public:
  Generation(const Assistant& assistant, ConversationPrompt prompt, const GenerationOptions& options, ReplyRules rules,
             Constraint constraint, std::shared_ptr<Mailbox<Update>> updates, Metrics& metrics);

  // The rest is for the engine's thread. The request refers to this object.
  Request request(PocketView pocket);
  std::span<const int> landmarks() const { return prompt_.landmarks; }
  bool uses_pocket() const { return options_.use_pocket; }
  bool uses_cache() const { return options_.use_cache; }
  void begin(int cached_tokens);
  void abort(int status, const std::string& message);

  bool is_wanted() const { return !updates_->abandoned && !error_; }
  bool has_ended() const { return ended_; }
  bool met_bad_numbers() const { return bad_numbers_; }

 private:
  std::span<const uint32_t> allowed(std::span<const int32_t> drafts);
  bool reasons_freely() const { return decoder_.is_thinking() && decoder_.has_think_token(); }
  bool quotes_freely() const { return constraint_.leaves_text_free && decoder_.reader().is_in_code(); }
  bool prepare_mask();
  bool accept(const Sampled& sampled);
  void finish(Finish finish);
  void count_token();
  void post(Update update);
  void end(ReplyDelta delta, Ending ending);

  const Assistant& assistant_;
  ConversationPrompt prompt_;
  GenerationOptions options_;
  ReplyDecoder decoder_;
  std::span<const int32_t> stop_tokens_;
  ThinkingGuard guard_;
  Constraint constraint_;
  std::shared_ptr<Mailbox<Update>> updates_;
  Metrics& metrics_;
  std::chrono::steady_clock::time_point queued_ = std::chrono::steady_clock::now();
  std::chrono::steady_clock::time_point begun_;
  Usage usage_;
  std::vector<int32_t> unfiltered_;  // the last tokens, until the filter has seen them
  std::optional<std::string> error_;
  bool ended_ = false;
  bool bad_numbers_ = false;
};

}  // namespace silt
