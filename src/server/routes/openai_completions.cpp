// OpenAI's chat completions, and its plain completions.
#include <algorithm>

#include "base/error.h"
#include "server/routes/content.h"
#include "server/routes/reply_writer.h"
#include "text/characters.h"

namespace silt {
namespace {

using Json = JsonValue;

constexpr int max_alternatives = 20;
constexpr int max_choices = 128;
constexpr int default_completion_tokens = 16;

// Both have a list of choices in an envelope.
class ChoiceWriter : public ReplyWriter {
 public:
  ChoiceWriter(const Setting& setting, std::string_view id_prefix, Fields& body, const CompletionRequest& ask)
      : ReplyWriter(setting, ask), scored_(ask.options.alternatives.has_value()), id_(random_id(id_prefix)) {
    Fields stream = body.object("stream_options");
    usage_apart_ = stream.flag("include_usage").value_or(false);
    stream.ignore({"include_obfuscation", "continuous_usage_stats"});
    stream.ignore_unread();
  }

 protected:
  // `describe` gives what is particular to the API of each choice.
  Json describe_all(std::string_view object, const std::function<Json(const Choice&)>& describe) const {
    Json all = Json::array();
    for (const Choice& each : choices_) {
      all.append(describe(each).set("index", std::ssize(all.items())).set("finish_reason", finish_reason(each)));
    }
    return envelope(object, std::move(all)).set("usage", describe_usage());
  }

  void emit_chunk(std::string_view object, Json described, bool is_last = false) {
    described.set("index", current_).set("finish_reason", is_last ? finish_reason(choice()) : Json());
    Json chunk = envelope(object, Json::array({std::move(described)}));
    if (!is_last || !ending()) return emit("", chunk);
    if (usage_apart_) {
      emit("", chunk);
      chunk.set("choices", Json::array());
    }
    emit("", chunk.set("usage", describe_usage()));
    events_ += last_event;
  }

  bool scored_;

 private:
  Json envelope(std::string_view object, Json choices) const {
    return Json::object({{"id", id_}, {"object", object}, {"created", created_}, {"model", setting_.model}})
        .set("choices", std::move(choices));
  }

  static Json finish_reason(const Choice& ended) {
    return ended.ending->is_cut_off()                      ? "length"
           : ended.ending->reason == Ending::Reason::calls ? "tool_calls"
                                                           : "stop";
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
    return describe_all("chat.completion", [this](const Choice& each) { return describe(each); });
  }

 private:
  Json describe(const Choice& ended) const {
    Json calls = Json::array();
    for (const Block& block : ended.blocks) {
      if (block.kind == Block::Kind::call) calls.append(describe_call(block));
    }
    const std::string answer = ended.joined(Block::Kind::answer);
    const std::string reasoning = ended.joined(Block::Kind::reasoning);
    const bool only_calls = answer.empty() && !calls.items().empty();
    Json message = Json::object({{"role", "assistant"}, {"content", only_calls ? Json() : answer}});
    if (!reasoning.empty()) message.set("reasoning_content", reasoning);
    if (!calls.items().empty()) message.set("tool_calls", calls);
    return Json::object({{"message", message}, {"logprobs", logprobs(ended.scores)}});
  }

  static Json describe_call(const Block& block) {
    const Json function = Json::object({{"name", block.name}, {"arguments", block.text}});
    return Json::object({{"id", "call_" + block.id}, {"type", "function"}, {"function", function}});
  }

  Json logprobs(std::span<const Sampled> scores) const {
    return scored_ ? Json::object({{"content", describe_scores(scores)}}) : Json();
  }

  void send(const Json& delta, bool is_last = false) {
    const std::span<const Sampled> scores = take_scores();
    emit_chunk("chat.completion.chunk",
               Json::object({{"delta", delta}, {"logprobs", scores.empty() ? Json() : logprobs(scores)}}), is_last);
  }

  void send_call(Json call) {
    const auto index = std::ranges::count(choice().blocks, Block::Kind::call, &Block::kind) - 1;
    send(Json::object({{"tool_calls", Json::array({call.set("index", index)})}}));
  }

  void begin() override { send(Json::object({{"role", "assistant"}, {"content", ""}})); }

  void open_block(const Block& block) override {
    if (block.kind == Block::Kind::call) send_call(describe_call(block));
  }

  void extend_block(const Block& block, const std::string& added) override {
    if (block.kind == Block::Kind::call)
      return send_call(Json::object({{"function", Json::object({{"arguments", added}})}}));
    send(Json::object({{block.kind == Block::Kind::answer ? "content" : "reasoning_content", added}}));
  }

  void idle() override { send(Json::object()); }
  void end() override { send(Json::object(), true); }
};

class CompletionWriter final : public ChoiceWriter {
 public:
  using ChoiceWriter::ChoiceWriter;

  Json whole() const override {
    return describe_all("text_completion", [this](const Choice& each) {
      int64_t offset = 0;
      return describe(each.joined(Block::Kind::answer), each.scores, offset);
    });
  }

 private:
  // `offset` counts the reply's characters.
  Json describe(const std::string& completion, std::span<const Sampled> scores, int64_t& offset) const {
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
    return Json::object({{"text", completion}, {"logprobs", scored_ ? logprobs : Json()}});
  }

  void send(const std::string& added, bool is_last = false) {
    emit_chunk("text_completion", describe(added, take_scores(), offsets_[current_]), is_last);
  }

  void extend_block(const Block& /*block*/, const std::string& added) override { send(added); }
  void idle() override { send(""); }
  void end() override { send("", true); }

  std::map<int, int64_t> offsets_;  // by choice
};

ToolCall read_function_call(const std::string& id, Fields function) {
  return {id, function.string("name"), read_arguments(function, "arguments")};
}

Message read_chat_message(Fields& fields, Images images) {
  Message message{fields.required_word("role", {"system", "developer", "user", "assistant", "tool", "function"})};
  append_image_list(message, fields, images);
  append_content(message, fields, "content", images);
  message.reasoning = read_content(fields, "reasoning_content");
  if (message.role == "function") message.role = "tool";
  if (message.content.empty()) message.content = fields.string("refusal");
  if (message.reasoning.empty()) message.reasoning = read_content(fields, "reasoning");
  message.tool_call_id = fields.string("tool_call_id");
  message.name = fields.string("name");
  for (Fields& call : fields.objects("tool_calls")) {
    const Json& custom = call.any("custom");
    message.tool_calls.push_back(custom.is_null() ? read_function_call(call.string("id"), call.object("function"))
                                                  : ToolCall{call.string("id"), std::string(custom["name"].string()),
                                                             Json::object({{"input", custom["input"]}}).dump()});
  }
  if (!fields.any("function_call").is_null()) {
    message.tool_calls.push_back(read_function_call("", fields.object("function_call")));
  }
  return message;
}

void read_common(Fields& body, CompletionRequest& ask) {
  read_generation_options(body, ask);
  read_stops(body, "stop", ask);
  read_openai_format(body.object("response_format"), ask);
  ask.choices_per_prompt = body.integer("n", 1, max_choices).value_or(1);
  body.allow_only("best_of", {ask.choices_per_prompt, 1});
}

std::vector<Json> read_prompts(Fields& body) {
  const Json& given = body.any("prompt");
  if (given.is_null()) body.refuse("prompt", "is missing");
  const auto is_prompt = [](const Json& value) {
    return value.is(Json::Kind::string) ||
           (value.is(Json::Kind::array) && std::ranges::all_of(value.items(), &Json::is_integer));
  };
  if (is_prompt(given)) return {given};
  if (!given.is(Json::Kind::array) || !std::ranges::all_of(given.items(), is_prompt)) {
    body.refuse("prompt", "must be a text, a list of token ids, or a list of those");
  }
  return given.items();
}

}  // namespace

std::unique_ptr<ReplyWriter> read_chat_completion(Fields& body, CompletionRequest& ask,
                                                  const ReplyWriter::Setting& setting) {
  std::vector<Fields> messages = body.objects("messages");
  ImageReader images(setting.images, setting.key);
  for (size_t index = 0; index < messages.size(); ++index) {
    ask.conversation.messages.push_back(read_chat_message(messages[index], images_in(messages, index, images)));
  }
  read_common(body, ask);
  read_thinking(body, ask);
  for (Fields& tool : body.objects("tools")) {
    if (const std::string type = tool.required_string("type"); type == "function" || type == "custom") {
      tool.required_word("type", {"function"});
      read_tool(tool.whole().find("function") ? tool.object("function") : tool, "parameters", ask);
    } else {
      tool.note_ignored("the tool type " + printable(type));
    }
  }
  read_tool_choice(body, ask);
  ask.conversation.may_continue = body.flag("continue_final_message").value_or(true);
  const int alternatives = body.integer("top_logprobs", 0, max_alternatives).value_or(0);
  if (body.flag("logprobs").value_or(false) || alternatives > 0) ask.options.alternatives = alternatives;
  body.ignore({"prediction"});
  return std::make_unique<ChatWriter>(setting, "chatcmpl-", body, ask);
}

std::unique_ptr<ReplyWriter> read_completion(Fields& body, CompletionRequest& ask,
                                             const ReplyWriter::Setting& setting) {
  ask.raw_prompts = read_prompts(body);
  ask.options.max_tokens = default_completion_tokens;
  read_common(body, ask);
  ask.options.alternatives = body.integer("logprobs", 0, max_alternatives);
  if (std::ssize(ask.raw_prompts) * ask.choices_per_prompt > max_choices) {
    body.refuse("prompt", text("asks, with 'n', for more than {} completions", max_choices));
  }
  return std::make_unique<CompletionWriter>(setting, "cmpl-", body, ask);
}

}  // namespace silt
