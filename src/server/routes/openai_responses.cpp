// OpenAI's Responses API. Nothing is stored, so a client sends the whole conversation each time.
#include "base/error.h"
#include "server/routes/reply_writer.h"

namespace silt {
namespace {

using Json = JsonValue;

class ResponseWriter final : public ReplyWriter {
 public:
  ResponseWriter(const Setting& setting, const Json& body)
      : ReplyWriter(setting),
        head_(Json::object({{"id", random_id("resp_")},
                            {"object", "response"},
                            {"created_at", created_},
                            {"model", setting.model},
                            {"store", false},
                            {"tools", Json::array()},
                            {"tool_choice", "auto"},
                            {"parallel_tool_calls", true}})) {
    for (const char* key : {"tools", "tool_choice", "parallel_tool_calls", "instructions", "metadata", "temperature",
                            "top_p", "max_output_tokens", "text"}) {
      if (!body[key].is_null()) head_.set(key, body[key]);
    }
  }

  Json whole() const override {
    Json response = describe(ending()->is_cut_off() ? "incomplete" : "completed");
    if (ending()->is_cut_off()) response.set("incomplete_details", Json::object({{"reason", "max_output_tokens"}}));
    const Json input = Json::object({{"cached_tokens", usage().cached}, {"cache_write_tokens", 0}});
    return response.set(
        "usage", Json::object({{"input_tokens", usage().prompt},
                               {"input_tokens_details", input},
                               {"output_tokens", usage().generated},
                               {"output_tokens_details", Json::object({{"reasoning_tokens", usage().reasoning}})},
                               {"total_tokens", usage().prompt + usage().generated}}));
  }

 private:
  Json describe(std::string_view status) const {
    return Json(head_).set("status", status).set("error", {}).set("incomplete_details", {}).set("output", items_);
  }

  static std::string item_id(const Block& block) {
    return (block.kind == Block::Kind::call ? "fc_" : block.kind == Block::Kind::answer ? "msg_" : "rs_") + block.id;
  }

  Json describe_part(const Block& block) const {
    if (block.kind == Block::Kind::reasoning) return Json::object({{"type", "reasoning_text"}, {"text", block.text}});
    const Json scores = block.text.empty() ? Json::array() : describe_scores(std::span(scores_).subspan(first_score_));
    return Json::object(
        {{"type", "output_text"}, {"text", block.text}, {"annotations", Json::array()}, {"logprobs", scores}});
  }

  Json describe_item(const Block& block, std::string_view status) const {
    Json item = Json::object({{"id", item_id(block)}, {"status", status}});
    if (block.kind == Block::Kind::call) {
      return item.set("type", "function_call")
          .set("call_id", "call_" + block.id)
          .set("name", block.name)
          .set("arguments", block.text);
    }
    item.set("content", block.text.empty() ? Json::array() : Json::array({describe_part(block)}));
    if (block.kind == Block::Kind::answer) return item.set("type", "message").set("role", "assistant");
    return item.set("type", "reasoning").set("summary", Json::array());
  }

  void send(std::string_view type, Json data) {
    const std::string name = "response." + std::string(type);
    emit(name, data.set("type", name).set("sequence_number", sequence_++));
  }

  Json place_of(const Block& block) const {
    Json place = Json::object({{"item_id", item_id(block)}, {"output_index", last_index()}});
    return block.kind == Block::Kind::call ? place : place.set("content_index", 0);
  }

  static std::string text_event(const Block& block) {
    return block.kind == Block::Kind::call     ? "function_call_arguments"
           : block.kind == Block::Kind::answer ? "output_text"
                                               : "reasoning_text";
  }

  void begin() override {
    for (const char* type : {"created", "in_progress"})
      send(type, Json::object({{"response", describe("in_progress")}}));
  }

  void open_block(const Block& block) override {
    send("output_item.added",
         Json::object({{"output_index", last_index()}, {"item", describe_item(block, "in_progress")}}));
    if (block.kind == Block::Kind::answer)
      send("content_part.added", place_of(block).set("part", describe_part(block)));
  }

  void extend_block(const Block& block, const std::string& added) override {
    Json data = place_of(block).set("delta", added);
    if (block.kind == Block::Kind::answer) data.set("logprobs", describe_scores(take_scores()));
    send(text_event(block) + ".delta", data);
  }

  void close_block(const Block& block) override {
    const bool is_answer = block.kind == Block::Kind::answer;
    Json data = place_of(block).set(block.kind == Block::Kind::call ? "arguments" : "text", block.text);
    if (is_answer) data.set("logprobs", describe_part(block)["logprobs"]);
    send(text_event(block) + ".done", data);
    if (is_answer) send("content_part.done", place_of(block).set("part", describe_part(block)));
    items_.append(describe_item(block, ending() && ending()->is_cut_off() ? "incomplete" : "completed"));
    send("output_item.done", Json::object({{"output_index", last_index()}, {"item", items_.items().back()}}));
    if (block.kind != Block::Kind::reasoning) first_score_ = scores_.size();
  }

  void end() override {
    send(ending()->is_cut_off() ? "incomplete" : "completed", Json::object({{"response", whole()}}));
  }

  void report_error(const Json& body) override {
    const Json error = Json::object({{"code", "server_error"}, {"message", body["error"]["message"]}});
    send("failed", Json::object({{"response", describe("failed").set("error", error)}}));
  }

  Json head_;
  Json items_ = Json::array();
  size_t first_score_ = 0;  // of the open block
  int sequence_ = 0;
};

// Reasoning, text and calls are separate items here, but one message to a template.
Message& assistant_turn(std::vector<Message>& messages, bool is_reasoning) {
  const bool open = !messages.empty() && messages.back().role == "assistant" &&
                    (!is_reasoning || (messages.back().content.empty() && messages.back().tool_calls.empty()));
  return open ? messages.back() : messages.emplace_back(Message{"assistant"});
}

void read_item(Fields& item, std::vector<Message>& messages) {
  const std::string type = item.word("type", {"message", "reasoning", "function_call", "function_call_output"});
  if (type == "reasoning") {
    const std::string content = item.text_of("content", {"reasoning_text", "text"});
    assistant_turn(messages, true).reasoning += content.empty() ? item.text_of("summary", {"summary_text"}) : content;
  } else if (type == "function_call") {
    assistant_turn(messages, false)
        .tool_calls.push_back({item.string("call_id"), item.required_string("name"), item.string("arguments")});
  } else if (type == "function_call_output") {
    messages.push_back(
        {.role = "tool", .content = item.text_of("output", {"input_text"}), .tool_call_id = item.string("call_id")});
  } else {
    const std::string role = item.required_word("role", {"system", "developer", "user", "assistant"});
    Message& message = role == "assistant" ? assistant_turn(messages, false) : messages.emplace_back(Message{role});
    message.content.append(message.content.empty() ? "" : "\n")
        .append(item.text_of("content", {"input_text", "output_text", "text"}));
  }
}

}  // namespace

std::unique_ptr<ReplyWriter> read_response(Fields& body, CompletionRequest& ask, const ReplyWriter::Setting& setting) {
  if (!body.any("previous_response_id").is_null()) {
    body.refuse("previous_response_id", "is not supported, as nothing is stored; send the whole conversation as input");
  }
  std::vector<Message>& messages = ask.conversation.messages;
  if (std::string instructions = body.string("instructions"); !instructions.empty()) {
    messages.push_back({"system", std::move(instructions)});
  }
  if (body.any("input").is(Json::Kind::array)) {
    for (Fields& item : body.objects("input")) read_item(item, messages);
  } else {
    messages.push_back({"user", body.required_string("input")});
  }
  ask.conversation.may_continue = false;
  read_generation_options(body, ask);
  read_token_limit(body, "max_output_tokens", ask);
  read_thinking(body, ask);
  read_openai_tools(body, ask);

  Fields output = body.object("text");
  read_openai_format(output.object("format"), ask);
  output.allow_only("verbosity", "medium");
  output.refuse_unread();
  if (const int count = body.integer("top_logprobs", 0, 20).value_or(0); count > 0) ask.options.alternatives = count;
  for (const std::string& extra : body.strings("include")) {
    if (extra == "message.output_text.logprobs") {
      ask.options.alternatives = ask.options.alternatives.value_or(0);
    } else if (extra != "reasoning.encrypted_content") {  // the reasoning itself comes back
      body.refuse("include", "cannot have " + printable(extra));
    }
  }
  Fields stream = body.object("stream_options");
  stream.allow_only("include_obfuscation", false);
  stream.refuse_unread();
  body.allow_only("store", false);
  body.allow_only("background", false);
  body.allow_only("truncation", "disabled");
  body.ignore({"client_metadata"});
  return std::make_unique<ResponseWriter>(setting, body.whole());
}

}  // namespace silt
