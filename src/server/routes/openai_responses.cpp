// OpenAI's Responses API.
#include <algorithm>

#include "chat/json_repair.h"
#include "server/routes/reply_writer.h"
#include "server/routes/responses_input.h"

namespace silt {
namespace {

using Json = JsonValue;

class ResponseWriter final : public ReplyWriter {
 public:
  ResponseWriter(const Setting& setting, const CompletionRequest& ask, Fields& body, ClientTools tools, Json input)
      : ReplyWriter(setting, ask),
        tools_(std::move(tools)),
        input_(std::move(input)),
        head_(Json::object({{"id", random_id("resp_")},
                            {"object", "response"},
                            {"created_at", created_},
                            {"model", setting.model},
                            {"store", body.flag("store").value_or(true)},
                            {"tools", Json::array()},
                            {"tool_choice", "auto"},
                            {"parallel_tool_calls", true}})) {
    for (const char* key : {"tools", "tool_choice", "parallel_tool_calls", "instructions", "metadata", "temperature",
                            "top_p", "max_output_tokens", "text", "previous_response_id"}) {
      if (!body.whole()[key].is_null()) head_.set(key, body.whole()[key]);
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

  bool is_custom(const Block& block) const {
    const auto tool = tools_.find(block.name);
    return tool != tools_.end() && tool->second.is_custom;
  }

  // If the model has named the one argument otherwise, that is still what it meant.
  static std::string custom_input(const Block& block) {
    const Json arguments = arguments_object(block.text);
    const bool is_misnamed = !arguments.find("input") && arguments.members().size() == 1;
    const Json& input = is_misnamed ? arguments.members()[0].value : arguments["input"];
    return input.is(Json::Kind::string) || input.is_null() ? std::string(input.string()) : input.dump();
  }

  std::string item_id(const Block& block) const {
    if (is_custom(block)) return "ctc_" + block.id;
    return (block.kind == Block::Kind::call ? "fc_" : block.kind == Block::Kind::answer ? "msg_" : "rs_") + block.id;
  }

  Json describe_part(const Block& block) const {
    if (block.kind == Block::Kind::reasoning) return Json::object({{"type", "reasoning_text"}, {"text", block.text}});
    const Json scores =
        block.text.empty() ? Json::array() : describe_scores(std::span(choice().scores).subspan(first_score_));
    return Json::object(
        {{"type", "output_text"}, {"text", block.text}, {"annotations", Json::array()}, {"logprobs", scores}});
  }

  Json describe_item(const Block& block, std::string_view status) const {
    Json item = Json::object({{"id", item_id(block)}, {"status", status}});
    if (block.kind == Block::Kind::call) {
      const auto found = tools_.find(block.name);
      const ClientTool tool = found == tools_.end() ? ClientTool{block.name} : found->second;
      item.set("call_id", "call_" + block.id).set("name", tool.name);
      if (!tool.space.empty()) item.set("namespace", tool.space);
      return tool.is_custom ? item.set("type", "custom_tool_call").set("input", custom_input(block))
                            : item.set("type", "function_call").set("arguments", block.text);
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

  std::string text_event(const Block& block) const {
    if (is_custom(block)) return "custom_tool_call_input";
    return block.kind == Block::Kind::call     ? "function_call_arguments"
           : block.kind == Block::Kind::answer ? "output_text"
                                               : "reasoning_text";
  }

  void begin() override {
    send("created", Json::object({{"response", describe("in_progress")}}));
    idle();
  }

  void idle() override { send("in_progress", Json::object({{"response", describe("in_progress")}})); }

  void open_block(const Block& block) override {
    decoded_ = input_sent_ = 0;
    send("output_item.added",
         Json::object({{"output_index", last_index()}, {"item", describe_item(block, "in_progress")}}));
    if (block.kind == Block::Kind::answer)
      send("content_part.added", place_of(block).set("part", describe_part(block)));
  }

  void send_custom_input(const Block& block, std::string_view added) {
    input_sent_ += added.size();
    if (!added.empty()) send("custom_tool_call_input.delta", place_of(block).set("delta", added));
  }

  // While the arguments are one open string, its text can go out. Arguments never end within an escape.
  void extend_custom_input(const Block& block) {
    constexpr std::string_view opening = R"({"input": ")";
    if (decoded_ == std::string::npos || !block.text.starts_with(opening)) return;
    const auto added = Json::try_parse('"' + block.text.substr(std::max(decoded_, opening.size())) + '"');
    decoded_ = added ? block.text.size() : std::string::npos;
    if (added) send_custom_input(block, added->string());
  }

  void extend_block(const Block& block, const std::string& added) override {
    if (is_custom(block)) return extend_custom_input(block);
    Json data = place_of(block).set("delta", added);
    if (block.kind == Block::Kind::answer) data.set("logprobs", describe_scores(take_scores()));
    send(text_event(block) + ".delta", data);
  }

  void close_block(const Block& block) override {
    if (block.is_cut_off) return;  // Codex runs every call that is done, whatever its status
    const bool is_answer = block.kind == Block::Kind::answer;
    Json data = place_of(block);
    if (is_custom(block)) {
      const std::string input = custom_input(block);
      send_custom_input(block, std::string_view(input).substr(std::min(input_sent_, input.size())));
      data.set("input", input);
    } else {
      data.set(block.kind == Block::Kind::call ? "arguments" : "text", block.text);
    }
    if (block.kind == Block::Kind::call && !is_custom(block)) data.set("name", describe_item(block, "")["name"]);
    if (is_answer) data.set("logprobs", describe_part(block)["logprobs"]);
    send(text_event(block) + ".done", data);
    if (is_answer) send("content_part.done", place_of(block).set("part", describe_part(block)));
    items_.append(describe_item(block, ending() && ending()->is_cut_off() ? "incomplete" : "completed"));
    send("output_item.done", Json::object({{"output_index", last_index()}, {"item", items_.items().back()}}));
    if (block.kind != Block::Kind::reasoning) first_score_ = choice().scores.size();
  }

  void end() override {
    const Json response = whole();
    if (response["store"].is_true()) setting_.store.save(setting_.key, response, input_);
    send(response["status"].string(), Json::object({{"response", response}}));
  }

  void report_error(const Json& body) override {
    const Json error = Json::object({{"code", "server_error"}, {"message", body["error"]["message"]}});
    send("failed", Json::object({{"response", describe("failed").set("error", error)}}));
  }

  ClientTools tools_;
  Json input_;
  Json head_;
  Json items_ = Json::array();
  size_t first_score_ = 0;  // of the open block
  size_t decoded_ = 0;      // of a custom call's arguments
  size_t input_sent_ = 0;
  int sequence_ = 0;
};

}  // namespace

std::unique_ptr<ReplyWriter> read_response(Fields& body, CompletionRequest& ask, const ReplyWriter::Setting& setting) {
  std::vector<Message>& messages = ask.conversation.messages;
  if (std::string instructions = body.string("instructions"); !instructions.empty()) {
    messages.push_back({"system", std::move(instructions)});
  }
  ClientTools tools = read_response_tools(body, ask);
  Json input = read_response_input(body, tools, setting.store, setting.key, {setting.images, setting.key}, messages);
  ask.conversation.may_continue = false;
  read_generation_options(body, ask);
  read_thinking(body, ask);

  Fields output = body.object("text");
  read_openai_format(output.object("format"), ask);
  output.ignore({"verbosity"});
  output.ignore_unread();
  if (const int count = body.integer("top_logprobs", 0, 20).value_or(0); count > 0) ask.options.alternatives = count;
  // The other things to include are of hosted tools, or stand in for reasoning, which comes back itself.
  if (std::ranges::count(body.strings("include"), "message.output_text.logprobs") > 0) {
    ask.options.alternatives = ask.options.alternatives.value_or(0);
  }
  body.ignore({"client_metadata", "stream_options", "max_tool_calls"});
  return std::make_unique<ResponseWriter>(setting, ask, body, std::move(tools), std::move(input));
}

}  // namespace silt
