// OpenAI's chat completions, and its plain completions.
#include <algorithm>

#include "server/routes/reply_writer.h"
#include "text/characters.h"

namespace silt {
namespace {

using Json = JsonValue;

constexpr int max_alternatives = 20;
constexpr int default_completion_tokens = 16;

// Both have one choice in an envelope.
class ChoiceWriter : public ReplyWriter {
 public:
  ChoiceWriter(const Setting& setting, std::string_view id_prefix, Fields& body, const CompletionRequest& ask)
      : ReplyWriter(setting), scored_(ask.options.alternatives.has_value()), id_(random_id(id_prefix)) {
    Fields stream = body.object("stream_options");
    usage_apart_ = stream.flag("include_usage").value_or(false);
    stream.allow_only("include_obfuscation", false);
    stream.allow_only("continuous_usage_stats", false);
    stream.refuse_unread();
  }

 protected:
  Json envelope(std::string_view object, Json choice, bool last) const {
    choice.set("index", 0).set("finish_reason", last ? finish_reason() : Json());
    Json result = Json::object({{"id", id_}, {"object", object}, {"created", created_}, {"model", setting_.model}});
    result.set("choices", Json::array({std::move(choice)}));
    if (last) result.set("usage", describe_usage());
    return result;
  }

  void emit_last(Json chunk) {
    if (usage_apart_) {
      chunk.erase("usage");
      emit("", chunk);
      chunk.set("choices", Json::array()).set("usage", describe_usage());
    }
    emit("", chunk);
    events_ += last_event;
  }

  bool scored_;

 private:
  Json finish_reason() const {
    return ending()->is_cut_off() ? "length" : ending()->reason == Ending::Reason::calls ? "tool_calls" : "stop";
  }

  Json describe_usage() const {
    return Json::object({{"prompt_tokens", usage().prompt},
                         {"completion_tokens", usage().generated},
                         {"total_tokens", usage().prompt + usage().generated},
                         {"prompt_tokens_details", Json::object({{"cached_tokens", usage().cached}})},
                         {"completion_tokens_details", Json::object({{"reasoning_tokens", usage().reasoning}})}});
  }

  std::string id_;
  bool usage_apart_ = false;
};

class ChatWriter final : public ChoiceWriter {
 public:
  using ChoiceWriter::ChoiceWriter;

  Json whole() const override {
    Json calls = Json::array();
    for (const Block& block : blocks_) {
      if (block.kind == Block::Kind::call) calls.append(describe_call(block));
    }
    const std::string answer = joined(Block::Kind::answer);
    const std::string reasoning = joined(Block::Kind::reasoning);
    const bool only_calls = answer.empty() && !calls.items().empty();
    Json message = Json::object({{"role", "assistant"}, {"content", only_calls ? Json() : answer}});
    if (!reasoning.empty()) message.set("reasoning_content", reasoning);
    if (!calls.items().empty()) message.set("tool_calls", calls);
    return envelope("chat.completion", Json::object({{"message", message}, {"logprobs", logprobs(scores_)}}), true);
  }

 private:
  static Json describe_call(const Block& block) {
    const Json function = Json::object({{"name", block.name}, {"arguments", block.text}});
    return Json::object({{"id", "call_" + block.id}, {"type", "function"}, {"function", function}});
  }

  Json logprobs(std::span<const Sampled> scores) const {
    return scored_ ? Json::object({{"content", describe_scores(scores)}}) : Json();
  }

  Json chunk(const Json& delta, bool last) {
    const std::span<const Sampled> scores = take_scores();
    const Json choice = Json::object({{"delta", delta}, {"logprobs", scores.empty() ? Json() : logprobs(scores)}});
    return envelope("chat.completion.chunk", choice, last);
  }

  void begin() override { emit("", chunk(Json::object({{"role", "assistant"}, {"content", ""}}), false)); }

  void extend_block(const Block& block, const std::string& added) override {
    Json delta = Json::object();
    if (block.kind == Block::Kind::call) {
      delta.set("tool_calls", Json::array({describe_call(block).set("index", calls_++)}));
    } else {
      delta.set(block.kind == Block::Kind::answer ? "content" : "reasoning_content", added);
    }
    emit("", chunk(delta, false));
  }

  void end() override { emit_last(chunk(Json::object(), true)); }

  int calls_ = 0;
};

class CompletionWriter final : public ChoiceWriter {
 public:
  using ChoiceWriter::ChoiceWriter;

  Json whole() const override {
    int64_t offset = 0;
    return describe(joined(Block::Kind::answer), scores_, offset, true);
  }

 private:
  // `offset` counts the reply's characters.
  Json describe(const std::string& completion, std::span<const Sampled> scores, int64_t& offset, bool last) const {
    std::vector<Json> tokens, values, tops, offsets;
    for (const Sampled& sampled : scores) {
      const std::string_view bytes = setting_.tokenizer.bytes(sampled.token);
      tokens.emplace_back(bytes);
      values.emplace_back(sampled.log_probability);
      offsets.emplace_back(offset);
      for (const char byte : bytes) offset += is_continuation_byte(byte) ? 0 : 1;
      Json& top = tops.emplace_back(Json::object());
      for (const TokenScore& other : sampled.alternatives) {
        top.set(setting_.tokenizer.bytes(other.token), other.log_probability);
      }
    }
    const Json logprobs = Json::object({{"tokens", Json::array(tokens)},
                                        {"token_logprobs", Json::array(values)},
                                        {"top_logprobs", Json::array(tops)},
                                        {"text_offset", Json::array(offsets)}});
    return envelope("text_completion", Json::object({{"text", completion}, {"logprobs", scored_ ? logprobs : Json()}}),
                    last);
  }

  void extend_block(const Block& /*block*/, const std::string& added) override {
    emit("", describe(added, take_scores(), offset_, false));
  }

  void end() override { emit_last(describe("", take_scores(), offset_, true)); }

  int64_t offset_ = 0;
};

Message read_chat_message(Fields& fields) {
  Message message{fields.required_word("role", {"system", "developer", "user", "assistant", "tool"}),
                  fields.text_of("content", {"text"}), fields.string("reasoning_content")};
  if (message.reasoning.empty()) message.reasoning = fields.string("reasoning");
  message.tool_call_id = fields.string("tool_call_id");
  message.name = fields.string("name");
  for (Fields& call : fields.objects("tool_calls")) {
    Fields function = call.object("function");
    const Json& arguments = function.any("arguments");
    message.tool_calls.push_back({call.string("id"), function.required_string("name"),
                                  arguments.is(Json::Kind::object) ? arguments.dump() : function.string("arguments")});
  }
  for (const char* key : {"audio", "images", "function_call"}) {
    if (!fields.any(key).is_null()) fields.refuse(key, "is not supported");
  }
  return message;
}

void read_common(Fields& body, CompletionRequest& ask) {
  read_generation_options(body, ask);
  read_token_limit(body, "max_tokens", ask);
  read_stops(body, "stop", ask);
  read_openai_format(body.object("response_format"), ask);
  body.allow_only("n", 1);
  body.allow_only("logit_bias", Json::object());
}

}  // namespace

std::unique_ptr<ReplyWriter> read_chat_completion(Fields& body, CompletionRequest& ask,
                                                  const ReplyWriter::Setting& setting) {
  for (Fields& message : body.objects("messages")) ask.conversation.messages.push_back(read_chat_message(message));
  read_common(body, ask);
  read_token_limit(body, "max_completion_tokens", ask);
  read_thinking(body, ask);
  read_openai_tools(body, ask);
  ask.conversation.may_continue = body.flag("continue_final_message").value_or(true);
  const int alternatives = body.integer("top_logprobs", 0, max_alternatives).value_or(0);
  if (body.flag("logprobs").value_or(false) || alternatives > 0) ask.options.alternatives = alternatives;
  body.allow_only("store", false);
  body.allow_only("modalities", Json::array({"text"}));
  body.allow_only("verbosity", "medium");
  body.ignore({"prediction"});
  return std::make_unique<ChatWriter>(setting, "chatcmpl-", body, ask);
}

std::unique_ptr<ReplyWriter> read_completion(Fields& body, CompletionRequest& ask,
                                             const ReplyWriter::Setting& setting) {
  const Json& prompt = body.any("prompt");
  if (prompt.is_null()) body.refuse("prompt", "is missing");
  ask.raw_prompt = prompt.items().size() == 1 && !prompt.items()[0].is_integer() ? prompt.items()[0] : prompt;
  const bool is_tokens =
      ask.raw_prompt.is(Json::Kind::array) && std::ranges::all_of(ask.raw_prompt.items(), &Json::is_integer);
  if (!is_tokens && !ask.raw_prompt.is(Json::Kind::string))
    body.refuse("prompt", "must be one text or one list of token ids");
  ask.options.max_tokens = default_completion_tokens;
  read_common(body, ask);
  ask.options.alternatives = body.integer("logprobs", 0, max_alternatives);
  body.allow_only("best_of", 1);
  body.allow_only("echo", false);
  body.allow_only("suffix", "");
  return std::make_unique<CompletionWriter>(setting, "cmpl-", body, ask);
}

}  // namespace silt
