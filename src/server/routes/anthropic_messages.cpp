// Anthropic's Messages API.
#include "base/error.h"
#include "chat/json_repair.h"
#include "server/routes/content.h"
#include "server/routes/reply_writer.h"

namespace silt {
namespace {

using Json = JsonValue;

// Clients send a signature back as it is, so it carries the reasoning that they asked not to be shown.
constexpr std::string_view signature_start = "silt:";

class MessageWriter final : public ReplyWriter {
 public:
  MessageWriter(const Setting& setting, const CompletionRequest& ask, bool hides_reasoning)
      : ReplyWriter(setting, ask), hides_reasoning_(hides_reasoning) {}

  Json whole() const override {
    Json content = Json::array();
    for (const Block& block : choice().blocks) content.append(describe(block));
    return Json::object({{"id", id_},
                         {"type", "message"},
                         {"role", "assistant"},
                         {"model", setting_.model},
                         {"content", content},
                         {"stop_reason", stop_reason()},
                         {"stop_sequence", stop_sequence()},
                         {"usage", describe_usage()}});
  }

 private:
  Json stop_reason() const {
    if (!ending()) return {};
    switch (ending()->reason) {
      case Ending::Reason::stop_sequence:
        return "stop_sequence";
      case Ending::Reason::calls:
        return "tool_use";
      case Ending::Reason::length:
        return "max_tokens";
      case Ending::Reason::context:
        return "model_context_window_exceeded";
      default:
        return "end_turn";
    }
  }

  Json stop_sequence() const { return stop_reason() == "stop_sequence" ? ending()->detail : Json(); }

  Json describe_usage() const {
    return Json::object({{"input_tokens", usage().prompt - usage().cached},
                         {"cache_read_input_tokens", usage().cached},
                         {"cache_creation_input_tokens", 0},
                         {"output_tokens", usage().generated}});
  }

  Json describe(const Block& block) const {
    if (block.kind == Block::Kind::answer) return Json::object({{"type", "text"}, {"text", block.text}});
    if (block.kind == Block::Kind::call) {
      const Json input = arguments_object(block.text);
      return Json::object({{"type", "tool_use"}, {"id", "toolu_" + block.id}, {"name", block.name}, {"input", input}});
    }
    const std::string signature = std::string(signature_start) + (hides_reasoning_ ? block.text : "");
    return Json::object({{"type", "thinking"},
                         {"thinking", hides_reasoning_ ? "" : block.text},
                         {"signature", block.text.empty() ? "" : signature}});
  }

  void send(std::string_view type, Json data) { emit(type, data.set("type", type)); }

  void send_delta(std::string_view type, std::string_view key, const Json& value) {
    const Json delta = Json::object({{"type", type}}).set(key, value);
    send("content_block_delta", Json::object({{"index", last_index()}, {"delta", delta}}));
  }

  void begin() override { send("message_start", Json::object({{"message", whole()}})); }

  void open_block(const Block& block) override {
    send("content_block_start", Json::object({{"index", last_index()}, {"content_block", describe(block)}}));
  }

  void extend_block(const Block& block, const std::string& added) override {
    if (block.kind == Block::Kind::answer) send_delta("text_delta", "text", added);
    if (block.kind == Block::Kind::call) send_delta("input_json_delta", "partial_json", added);
    if (block.kind == Block::Kind::reasoning && !hides_reasoning_) send_delta("thinking_delta", "thinking", added);
  }

  void close_block(const Block& block) override {
    if (block.kind == Block::Kind::reasoning) send_delta("signature_delta", "signature", describe(block)["signature"]);
    send("content_block_stop", Json::object({{"index", last_index()}}));
  }

  void send_message_delta() {
    const Json delta = Json::object({{"stop_reason", stop_reason()}, {"stop_sequence", stop_sequence()}});
    send("message_delta", Json::object({{"delta", delta}, {"usage", describe_usage()}}));
  }

  // Claude Code does not count `ping` events.
  void idle() override {
    if (!choice().block_is_open) return send_message_delta();
    const Block& block = choice().blocks.back();
    if (block.kind == Block::Kind::reasoning) return send_delta("thinking_delta", "thinking", "");
    extend_block(block, "");
  }

  void end() override {
    send_message_delta();
    send("message_stop", Json::object());
  }

  void report_error(const Json& body) override { emit("error", body); }

  std::string id_ = random_id("msg_");
  bool hides_reasoning_;
};

// Claude Code begins with a line that changes in every request, which would keep anything from being reused.
std::string read_system(Fields& body) {
  std::string system = read_content(body, "system");
  if (system.starts_with("x-anthropic-billing-header"))
    system.erase(0, std::min(system.find('\n'), system.size() - 1) + 1);
  return system;
}

// Tools that a search loads are described where they are found, and not in the list at the prompt's start, so that all
// before that place is reused.
using DeferredTools = std::map<std::string, Json, std::less<>>;

void load_tools(const Json& result, DeferredTools& deferred, Message& message) {
  for (const Json& part : result.items()) {
    const auto found = deferred.find(part["tool_name"].string());
    if (part["type"] != "tool_reference" || found == deferred.end()) continue;
    append_text(message, found->second.dump(true));
    deferred.erase(found);
  }
}

void read_block(Fields& block, Images images, Message& turn, std::vector<Message>& messages, DeferredTools& deferred) {
  const std::string type = block.string("type");
  if (type == "thinking") {
    const std::string signature = block.string("signature");
    turn.reasoning += block.string("thinking");
    if (signature.starts_with(signature_start)) turn.reasoning += signature.substr(signature_start.size());
  } else if (type == "tool_use") {
    turn.tool_calls.push_back({block.string("id"), block.string("name"), read_arguments(block, "input")});
  } else if (type == "tool_result") {
    Message given;
    append_content(given, block, "content", images);
    load_tools(block.any("content"), deferred, given);
    messages.push_back({.role = "tool",
                        .content = block.flag("is_error").value_or(false) ? "Error: " : "",
                        .tool_call_id = block.string("tool_use_id")});
    messages.back().append(given);
  } else if (type != "redacted_thinking") {
    append_part(turn, block, images);
  }
}

void read_turn(Fields& fields, Images images, std::vector<Message>& messages, DeferredTools& deferred) {
  Message turn{fields.required_word("role", {"user", "assistant", "system"})};
  const size_t before = messages.size();
  if (fields.any("content").is(Json::Kind::array)) {
    for (Fields& block : fields.objects("content")) read_block(block, images, turn, messages, deferred);
  } else {
    append_content(turn, fields, "content", images);
  }
  if (messages.size() == before || !turn.is_empty()) messages.push_back(std::move(turn));
}

void read_turns(Fields& body, CompletionRequest& ask, DeferredTools deferred, ImageReader images) {
  const DeferredTools all = deferred;
  std::vector<Fields> turns = body.objects("messages");
  for (size_t index = 0; index < turns.size(); ++index) {
    read_turn(turns[index], images_in(turns, index, images), ask.conversation.messages, deferred);
  }
  std::vector<Json> listed = ask.conversation.tools.items();
  std::erase_if(listed, [&](const Json& tool) {
    const std::string_view name = tool["function"]["name"].string();
    return all.contains(name) && !deferred.contains(name);
  });
  if (!listed.empty()) ask.conversation.tools = Json::array(std::move(listed));
}

DeferredTools read_tools(Fields& body, CompletionRequest& ask) {
  DeferredTools deferred;
  for (Fields& tool : body.objects("tools")) {
    if (const std::string type = tool.string("type"); !type.empty() && type != "custom") {
      tool.note_ignored("the tool type " + printable(type));
      continue;
    }
    read_tool(tool, "input_schema", ask);
    if (tool.flag("defer_loading") == true)
      deferred[ask.rules.tools.back().name] = ask.conversation.tools.items().back();
  }
  Fields choice = body.object("tool_choice");
  const std::string type = choice.word("type", {"auto", "any", "tool", "none"});
  if (type == "tool") ask.only_tool = choice.required_string("name");
  if (type == "tool" || type == "any") ask.calls = CompletionRequest::Calls::required;
  if (type == "none") ask.calls = CompletionRequest::Calls::none;
  if (choice.flag("disable_parallel_tool_use").value_or(false)) ask.rules.max_calls = 1;
  choice.ignore_unread();
  return deferred;
}

void read_context_management(Fields management, CompletionRequest& ask) {
  for (Fields& edit : management.objects("edits")) {
    edit.required_word("type", {"clear_thinking_20251015"});
    const Json& keep = edit.any("keep");
    ask.conversation.variables.set("preserve_thinking", keep == "all" || keep["type"] == "all");
  }
  management.ignore_unread();
}

}  // namespace

std::unique_ptr<ReplyWriter> read_message(Fields& body, CompletionRequest& ask, const ReplyWriter::Setting& setting) {
  std::vector<Message>& messages = ask.conversation.messages;
  if (std::string system = read_system(body); !system.empty()) messages.push_back({"system", std::move(system)});
  read_turns(body, ask, read_tools(body, ask), {setting.images, setting.key});
  read_generation_options(body, ask);
  read_stops(body, "stop_sequences", ask);

  Fields output = body.object("output_config");
  read_effort(output, "effort", ask);
  read_openai_format(output.object("format"), ask);
  read_openai_format(body.object("output_format"), ask);
  output.ignore_unread();
  ask.conversation.thinking = false;  // here it is off unless it is asked for
  read_thinking(body, ask);
  read_context_management(body.object("context_management"), ask);
  body.ignore({"cache_control"});
  return std::make_unique<MessageWriter>(setting, ask, body.whole()["thinking"]["display"] == "omitted");
}

}  // namespace silt
