#include "server/worker/generation.h"

#include <algorithm>

#include "base/error.h"
#include "text/characters.h"

namespace silt {

Generation::Generation(const Assistant& assistant, ConversationPrompt prompt, const GenerationOptions& options,
                       ReplyRules rules, Constraint constraint, std::shared_ptr<Mailbox<Update>> updates,
                       Metrics& metrics)
    : assistant_(assistant),
      prompt_(std::move(prompt)),
      options_(options),
      decoder_(assistant.tokenizer(), prompt_.prompt.start, std::move(rules)),
      stop_tokens_(std::span(assistant.tokenizer().stop_tokens())
                       .first(options.ignore_stop_tokens ? 0 : assistant.tokenizer().stop_tokens().size())),
      guard_(assistant.tokenizer(), options.thinking, stop_tokens_),
      constraint_(std::move(constraint)),
      updates_(std::move(updates)),
      metrics_(metrics),
      usage_{.prompt = static_cast<int>(prompt_.prompt.tokens.size())} {}

Request Generation::request(PocketView pocket) {
  Request request = assistant_.request(prompt_.prompt, options_.sampling);
  request.sampling.seen = options_.biases;
  request.max_tokens = options_.max_tokens;
  request.stop_tokens = stop_tokens_;
  if (options_.alternatives) request.sampling.alternatives = std::max(1, *options_.alternatives);
  request.pocket = std::move(pocket);
  request.is_wanted = [this] { return is_wanted(); };
  if (constraint_.filter || constraint_.ban)
    request.allowed = [this](std::span<const int32_t> drafts) { return allowed(drafts); };
  if (constraint_.filter) request.is_ready = [this] { return prepare_mask(); };
  request.amend = [this](Sampled& sampled) { sampled.token = guard_.amend(sampled.token, decoder_.reader()); };
  request.on_token = [this](const Sampled& sampled) { return accept(sampled); };
  request.on_verified = [this](int drafted, int accepted) {
    metrics_.drafted_tokens += drafted;
    metrics_.accepted_tokens += accepted;
  };
  request.on_preempted = [this] { ++metrics_.preemptions; };
  request.on_finish = [this](Finish reason) { finish(reason); };
  return request;
}

void Generation::begin(int cached_tokens) {
  begun_ = std::chrono::steady_clock::now();
  usage_.cached = cached_tokens;
  metrics_.prompt_tokens += usage_.prompt;
  metrics_.cached_tokens += cached_tokens;
  post({usage_});
}

// A grammar that grows past its limits must fail this reply alone, and not the batch.
bool Generation::prepare_mask() {
  try {
    for (const int32_t token : std::exchange(unfiltered_, {})) constraint_.filter->accept(token);
    return constraint_.filter->prepare();
  } catch (const Error& error) {
    error_ = error.what();
    return false;
  }
}

std::span<const uint32_t> Generation::allowed(std::span<const int32_t> drafts) {
  const auto may_end_reasoning = [&](int32_t token) {
    return assistant_.tokenizer().bytes(token).find('>') != std::string_view::npos;
  };
  const bool is_reasoning = constraint_.ban ? decoder_.is_thinking() : reasons_freely();
  if (is_reasoning && std::ranges::any_of(drafts, may_end_reasoning)) return {};
  if (constraint_.ban) {
    const bool begins_answer = !is_reasoning && trim(decoder_.text().answer).empty();
    return begins_answer && !drafts.empty() ? std::span<const uint32_t>() : constraint_.ban->allowed(begins_answer);
  }
  try {
    if (quotes_freely() && !drafts.empty()) return {};
    return constraint_.filter->allowed(is_reasoning ? std::span<const int32_t>() : drafts);
  } catch (const Error& error) {
    if (drafts.empty()) error_ = error.what();
    return {};
  }
}

void Generation::count_token() {
  const auto now = std::chrono::steady_clock::now();
  if (usage_.generated++ == 0) {
    metrics_.count_first_token(std::chrono::duration<double>(now - queued_).count());
    usage_.prefill_time = now - begun_;
  }
  usage_.decode_time = now - begun_ - usage_.prefill_time;
  ++metrics_.generated_tokens;
  usage_.reasoning = guard_.thought();
}

bool Generation::accept(const Sampled& sampled) {
  if (error_) return false;
  count_token();
  const bool was_thinking = decoder_.is_thinking();
  const bool was_quoting = quotes_freely();
  Update update{usage_, decoder_.feed(sampled.token)};
  // The grammar would take a quoted tag for the real one, so it is shown neither reasoning nor code.
  const bool is_hidden = (was_thinking && reasons_freely()) || (was_quoting && quotes_freely());
  if (constraint_.filter && !is_hidden) unfiltered_.push_back(sampled.token);
  if (options_.alternatives && !was_thinking && !decoder_.is_thinking()) {
    update.scored = sampled;
    update.scored->alternatives.resize(std::min<size_t>(sampled.alternatives.size(), *options_.alternatives));
  }
  post(std::move(update));
  return !decoder_.reader().is_done();
}

void Generation::finish(Finish finish) {
  using Reason = Ending::Reason;
  bad_numbers_ = finish == Finish::failed;
  if (bad_numbers_) return abort(500, "the model gave logits that are not numbers");
  if (error_) return abort(422, *error_);
  if (finish == Finish::stop) count_token();
  const ReplyReader& reader = decoder_.reader();
  const bool stopped = finish == Finish::stop || reader.is_done();
  ReplyDelta last = decoder_.finish(finish);
  Reason reason = finish == Finish::length    ? Reason::length
                  : finish == Finish::context ? Reason::context
                                              : Reason::cancelled;
  if (stopped || reader.stop())
    reason = !reader.calls().empty() ? Reason::calls : reader.stop() ? Reason::stop_sequence : Reason::stop;
  end(std::move(last), {reason, reader.stop().value_or("")});
}

void Generation::abort(int status, const std::string& message) { end({}, {Ending::Reason::failed, message, status}); }

void Generation::post(Update update) {
  update.choice = options_.choice;
  updates_->post(std::move(update));
}

void Generation::end(ReplyDelta delta, Ending ending) {
  if (!std::exchange(ended_, true)) post({usage_, std::move(delta), {}, std::move(ending)});
}

}  // namespace silt
