#include "server/routes/reply_writer.h"

#include <algorithm>
#include <random>

#include "base/error.h"

namespace silt {

std::string random_id(std::string_view prefix) {
  std::random_device random;
  return text("{}{:08x}{:08x}{:08x}", prefix, random(), random(), random());
}

std::string event(std::string_view name, const JsonValue& data) {
  return (name.empty() ? "" : text("event: {}\n", name)) + "data: " + data.dump() + "\n\n";
}

JsonValue error_body(int status, std::string_view message, std::string_view code) {
  static const std::map<int, std::string_view> types{{401, "authentication_error"}, {403, "permission_error"},
                                                     {404, "not_found_error"},      {413, "request_too_large"},
                                                     {501, "not_supported_error"},  {503, "overloaded_error"}};
  const std::string_view other = status < 500 ? "invalid_request_error" : "api_error";
  const JsonValue error = JsonValue::object({{"message", message},
                                             {"type", types.contains(status) ? types.at(status) : other},
                                             {"code", code.empty() ? JsonValue() : code}});
  return JsonValue::object({{"type", "error"}, {"error", error}});
}

ReplyWriter::Choice& ReplyWriter::turn_to(int index) {
  current_ = index;
  if (!std::exchange(choices_[index].has_begun, true)) begin();
  return choices_[index];
}

std::string ReplyWriter::add(Update update) {
  if (ending_) return "";
  choices_[update.choice].usage = update.usage;
  Choice& current = turn_to(update.choice);
  if (update.scored) current.scores.push_back(std::move(*update.scored));
  for (const ReplyPiece& piece : update.delta) write(piece);
  current.ending = std::move(update.ending);
  if (current.ending && current.ending->is_error()) {
    ending_ = current.ending;
    report_error(error_body(ending_->status, ending_->detail));
  } else if (current.ending) {
    if (std::ranges::all_of(choices_, [](const Choice& each) { return each.ending.has_value(); })) {
      ending_ = current.ending;
    }
    close_last_block();
    end();
  }
  return std::exchange(events_, {});
}

std::string ReplyWriter::keep_alive() {
  turn_to(static_cast<int>(std::ranges::find_if(choices_, [](const Choice& each) { return !each.ending; }) -
                           choices_.begin()));
  idle();
  return std::exchange(events_, {});
}

// A prompt counts once, however many choices it has.
Usage ReplyWriter::usage() const {
  Usage sum;
  for (size_t index = 0; index < choices_.size(); ++index) {
    const Usage& own = choices_[index].usage;
    sum.generated += own.generated;
    sum.reasoning += own.reasoning;
    if (index % choices_per_prompt_ != 0) continue;
    sum.prompt += own.prompt;
    sum.cached += own.cached;
  }
  return sum;
}

void ReplyWriter::write(const ReplyPiece& piece) {
  using enum ReplyPiece::Kind;
  Choice& current = choices_[current_];
  if (piece.kind == call_end) {
    current.blocks.back().is_cut_off = false;
    return close_last_block();
  }
  const Block::Kind kind = piece.kind == reasoning ? Block::Kind::reasoning
                           : piece.kind == answer  ? Block::Kind::answer
                                                   : Block::Kind::call;
  const bool is_call = piece.kind == call;
  if (is_call || !current.block_is_open || current.blocks.back().kind != kind) {
    close_last_block();
    open_block(current.blocks.emplace_back(Block{kind, random_id(""), is_call ? piece.text : "", "", is_call}));
    current.block_is_open = true;
  }
  if (is_call) return;
  current.blocks.back().text += piece.text;
  extend_block(current.blocks.back(), piece.text);
}

void ReplyWriter::close_last_block() {
  Choice& current = choices_[current_];
  if (!std::exchange(current.block_is_open, false)) return;
  close_block(current.blocks.back());
  if (current.blocks.back().is_cut_off) current.blocks.pop_back();
}

std::string ReplyWriter::Choice::joined(Block::Kind kind) const {
  std::string result;
  for (const Block& block : blocks) result += block.kind == kind ? block.text : "";
  return result;
}

std::span<const Sampled> ReplyWriter::take_scores() {
  Choice& current = choices_[current_];
  return std::span(current.scores).subspan(std::exchange(current.scores_taken, current.scores.size()));
}

JsonValue ReplyWriter::describe_scores(std::span<const Sampled> scores) const {
  const auto describe = [&](int32_t token, float log_probability) {
    JsonValue bytes = JsonValue::array();
    for (const char byte : setting_.tokenizer.bytes(token)) bytes.append(static_cast<uint8_t>(byte));
    return JsonValue::object(
        {{"token", setting_.tokenizer.bytes(token)}, {"logprob", log_probability}, {"bytes", bytes}});
  };
  JsonValue list = JsonValue::array();
  for (const Sampled& sampled : scores) {
    JsonValue top = JsonValue::array();
    for (const TokenScore& other : sampled.alternatives) top.append(describe(other.token, other.log_probability));
    list.append(describe(sampled.token, sampled.log_probability).set("top_logprobs", std::move(top)));
  }
  return list;
}

}  // namespace silt
