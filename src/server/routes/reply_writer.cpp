#include "server/routes/reply_writer.h"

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

std::string ReplyWriter::add(Update update) {
  usage_ = update.usage;
  if (!std::exchange(begun_, true)) begin();
  if (update.scored) scores_.push_back(std::move(*update.scored));
  write(Block::Kind::reasoning, update.delta.reasoning, "");
  write(Block::Kind::answer, update.delta.answer, "");
  for (const ToolCall& call : update.delta.calls) write(Block::Kind::call, call.arguments, call.name);
  ending_ = std::move(update.ending);
  if (ending_ && ending_->is_error()) {
    report_error(error_body(ending_->status, ending_->detail));
  } else if (ending_) {
    close_last_block();
    end();
  }
  return std::exchange(events_, {});
}

void ReplyWriter::write(Block::Kind kind, const std::string& added, const std::string& name) {
  if (added.empty()) return;
  if (!block_is_open_ || blocks_.back().kind != kind) {
    close_last_block();
    open_block(blocks_.emplace_back(Block{kind, random_id(""), name}));
    block_is_open_ = true;
  }
  blocks_.back().text += added;
  extend_block(blocks_.back(), added);
  if (kind == Block::Kind::call) close_last_block();
}

void ReplyWriter::close_last_block() {
  if (std::exchange(block_is_open_, false)) close_block(blocks_.back());
}

std::string ReplyWriter::joined(Block::Kind kind) const {
  std::string result;
  for (const Block& block : blocks_) result += block.kind == kind ? block.text : "";
  return result;
}

std::span<const Sampled> ReplyWriter::take_scores() {
  return std::span(scores_).subspan(std::exchange(scores_taken_, scores_.size()));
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
