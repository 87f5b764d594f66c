// Ollama's /api/chat and /api/generate.
#include <algorithm>

#include "base/error.h"
#include "server/routes/content.h"
#include "server/routes/ollama.h"
#include "server/routes/unsupported.h"
#include "text/characters.h"

namespace silt {
namespace {

using Json = JsonValue;

constexpr int max_ollama_alternatives = 20;

struct OllamaPart {
  std::string answer;
  std::string thinking;
  Json calls = Json::array();
};

Json describe_ollama_part(const std::string& model, bool is_chat, const OllamaPart& part) {
  Json whole = Json::object({{"model", model}, {"created_at", rfc3339_time(std::chrono::system_clock::now())}});
  Json message = Json::object({{"role", "assistant"}});
  Json& holder = is_chat ? message : whole;
  holder.set(is_chat ? "content" : "response", part.answer);
  if (!part.thinking.empty()) holder.set("thinking", part.thinking);
  if (!part.calls.items().empty()) holder.set("tool_calls", part.calls);
  if (is_chat) whole.set("message", std::move(message));
  return whole.set("done", false);
}

class OllamaWriter final : public ReplyWriter {
 public:
  OllamaWriter(const Setting& setting, const CompletionRequest& ask, bool is_chat)
      : ReplyWriter(setting, ask), is_chat_(is_chat) {}

  std::string_view stream_type() const override { return json_lines_type; }

  Json whole() const override {
    OllamaPart part{choice().joined(Block::Kind::answer), choice().joined(Block::Kind::reasoning)};
    for (const Block& block : choice().blocks) {
      if (block.kind == Block::Kind::call) part.calls.append(describe_call(block, std::ssize(part.calls.items())));
    }
    return with_ending(describe(part, choice().scores));
  }

 private:
  static Json describe_call(const Block& block, int64_t index) {
    const Json arguments = Json::try_parse(block.text).value_or(Json::object());
    return Json::object(
        {{"id", "call_" + block.id},
         {"function", Json::object({{"index", index}, {"name", block.name}, {"arguments", arguments}})}});
  }

  Json describe(const OllamaPart& part, std::span<const Sampled> scores) const {
    Json described = describe_ollama_part(setting_.model, is_chat_, part);
    return scores.empty() ? described : described.set("logprobs", describe_scores(scores));
  }

  Json with_ending(Json described) const {
    const Usage& used = choice().usage;
    const std::chrono::nanoseconds total = std::chrono::steady_clock::now() - setting_.received;
    return described.set("done", true)
        .set("done_reason", ending()->is_cut_off() ? "length" : "stop")
        .set("total_duration", int64_t{total.count()})
        .set("load_duration", int64_t{setting_.load_time.count()})
        .set("prompt_eval_count", used.prompt)
        .set("prompt_eval_cached_count", used.cached)
        .set("prompt_eval_duration", int64_t{used.prefill_time.count()})
        .set("eval_count", used.generated)
        .set("eval_duration", int64_t{used.decode_time.count()});
  }

  void send(const Json& line) { events_ += line.dump() + "\n"; }

  void extend_block(const Block& block, const std::string& added) override {
    if (block.kind == Block::Kind::answer) send(describe({.answer = added}, take_scores()));
    if (block.kind == Block::Kind::reasoning) send(describe({.thinking = added}, take_scores()));
  }

  // A call comes whole.
  void close_block(const Block& block) override {
    if (block.kind != Block::Kind::call || block.is_cut_off) return;
    send(describe({.calls = Json::array({describe_call(block, calls_sent_++)})}, take_scores()));
  }

  void idle() override { send(describe({}, {})); }
  void end() override { send(with_ending(describe({}, take_scores()))); }
  void report_error(const Json& body) override { send(Json::object({{"error", body["error"]["message"]}})); }

  bool is_chat_;
  int calls_sent_ = 0;
};

// Ollama takes a count of zero or less for no limit.
void read_ollama_options(Fields& options, CompletionRequest& ask) {
  read_generation_options(options, ask);
  read_stops(options, "stop", ask);
  if (const int limit = options.integer("num_predict", INT32_MIN).value_or(0); limit > 0)
    ask.options.max_tokens = limit;
}

void read_ollama_common(Fields& body, CompletionRequest& ask) {
  Fields options = body.object("options");
  read_ollama_options(options, ask);
  // These say how Ollama should load the model, or what it should drop from a prompt that does not fit.
  options.ignore({"num_ctx", "num_keep", "num_batch", "num_gpu", "main_gpu", "use_mmap", "num_thread"});
  refuse_unsupported(options);
  options.ignore_unread();
  body.ignore({"model", "keep_alive", "truncate", "shift"});
  ask.stream = body.flag("stream").value_or(true);
  ask.options.use_pocket = body.flag("pocket").value_or(ask.options.use_pocket);

  if (body.any("think").is(Json::Kind::string)) {
    read_effort(body, "think", ask);
  } else {
    ask.conversation.thinking = body.flag("think");
  }
  if (const Json& format = body.any("format"); format.is(Json::Kind::object)) {
    ask.schema = format;
  } else if (format == Json("json")) {
    ask.schema = Json::object({{"type", "object"}});
  } else if (!format.is_null() && format != Json("")) {
    body.refuse("format", R"(must be "json" or a JSON schema)");
  }
  const int alternatives = body.integer("top_logprobs", 0, max_ollama_alternatives).value_or(0);
  if (body.flag("logprobs").value_or(false)) ask.options.alternatives = alternatives;
}

Message read_ollama_message(Fields& fields, Images images) {
  const Json role = Json::object({{"role", ascii_lower(fields.required_string("role"))}});
  Message message{fields.alias(role).required_word("role", {"system", "developer", "user", "assistant", "tool"})};
  append_image_list(message, fields, images);
  append_content(message, fields, "content", images);
  message.reasoning = fields.string("thinking");
  message.tool_call_id = fields.string("tool_call_id");
  message.name = fields.string("tool_name");
  for (Fields& call : fields.objects("tool_calls")) {
    Fields function = call.object("function");
    message.tool_calls.push_back({call.string("id"), function.string("name"), read_arguments(function, "arguments")});
  }
  return message;
}

}  // namespace

std::string rfc3339_time(std::chrono::system_clock::time_point time) {
  const std::time_t seconds = std::chrono::system_clock::to_time_t(time);
  std::tm utc{};
  gmtime_r(&seconds, &utc);
  const auto micro = std::chrono::duration_cast<std::chrono::microseconds>(time.time_since_epoch()).count() % 1'000'000;
  return text("{}-{:02}-{:02}T{:02}:{:02}:{:02}.{:06}Z", utc.tm_year + 1900, utc.tm_mon + 1, utc.tm_mday, utc.tm_hour,
              utc.tm_min, utc.tm_sec, micro);
}

std::unique_ptr<ReplyWriter> read_ollama_chat(Fields& body, CompletionRequest& ask,
                                              const ReplyWriter::Setting& setting) {
  std::vector<Fields> messages = body.objects("messages");
  ImageReader images(setting.images, setting.key);
  for (size_t index = 0; index < messages.size(); ++index) {
    ask.conversation.messages.push_back(read_ollama_message(messages[index], images_in(messages, index, images)));
  }
  read_ollama_common(body, ask);
  for (Fields& tool : body.objects("tools")) read_tool(tool.object("function"), "parameters", ask);
  return std::make_unique<OllamaWriter>(setting, ask, true);
}

std::unique_ptr<ReplyWriter> read_ollama_generate(Fields& body, CompletionRequest& ask,
                                                  const ReplyWriter::Setting& setting) {
  const std::string prompt = body.required_string("prompt");
  const std::string system = body.string("system");
  body.allow_only("template", {""});
  body.allow_only("context", {Json::array()});
  if (body.flag("raw").value_or(false)) {
    if (!system.empty()) body.refuse("system", "cannot be used with 'raw'");
    if (!body.any("images").items().empty()) body.refuse("images", "cannot be used with 'raw'");
    ask.raw_prompts = {prompt};
  } else {
    if (!system.empty()) ask.conversation.messages.push_back({"system", system});
    ImageReader images(setting.images, setting.key);
    Message& message = ask.conversation.messages.emplace_back(Message{"user"});
    append_image_list(message, body, {&images, true});
    append_text(message, prompt);
  }
  read_ollama_common(body, ask);
  return std::make_unique<OllamaWriter>(setting, ask, false);
}

void apply_modelfile(const JsonValue& parameters, const std::string& system, CompletionRequest& ask) {
  std::vector<Message>& messages = ask.conversation.messages;
  if (!system.empty() && !messages.empty() && messages.front().role != "system" &&
      messages.front().role != "developer") {
    messages.insert(messages.begin(), {"system", system});
  }
  if (parameters.is_null()) return;
  CompletionRequest preset;
  Fields fields(parameters, "the Modelfile");
  read_ollama_options(fields, preset);
  const auto fill = [&](auto choice) {
    if (!(ask.options.sampling.*choice)) ask.options.sampling.*choice = preset.options.sampling.*choice;
  };
  using Choices = SamplingChoices;
  for (const auto choice : {&Choices::temperature, &Choices::top_p, &Choices::min_p, &Choices::repeat_penalty,
                            &Choices::presence_penalty, &Choices::frequency_penalty}) {
    fill(choice);
  }
  fill(&Choices::top_k);
  fill(&Choices::seed);
  if (ask.rules.stops.empty()) ask.rules.stops = preset.rules.stops;
  if (ask.options.max_tokens == INT_MAX) ask.options.max_tokens = preset.options.max_tokens;
}

JsonValue describe_ollama_load(const std::string& model, bool is_chat, std::string_view reason) {
  return describe_ollama_part(model, is_chat, {}).set("done", true).set("done_reason", reason);
}

}  // namespace silt
