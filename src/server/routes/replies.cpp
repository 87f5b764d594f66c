#include "server/routes/replies.h"

#include <algorithm>

#include "chat/reply_grammar.h"

namespace silt {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t max_tool_bytes = 2'000'000;
constexpr auto longest_silence = std::chrono::seconds(5);  // proxies and clients give up on a silent stream

void apply_tool_choice(CompletionRequest& ask) {
  std::vector<Tool>& tools = ask.rules.tools;
  if (ask.conversation.tools.dump().size() > max_tool_bytes)
    fail("'tools' is larger than {}", human_bytes(max_tool_bytes));
  if (ask.calls == CompletionRequest::Calls::none) {
    tools.clear();
    ask.conversation.tools = JsonValue::array();
  } else if (!ask.only_tool.empty()) {
    std::erase_if(tools, [&](const Tool& tool) { return tool.name != ask.only_tool; });
    ask.rules.max_calls = 1;
  }
  if (ask.calls == CompletionRequest::Calls::required && tools.empty())
    fail("'tool_choice' asks for a tool that is not in 'tools'");
}

// One reply, as its connection sees it.
struct Delivery {
  std::unique_ptr<ReplyWriter> writer;
  MailboxReader<Update> updates;
  std::shared_ptr<std::string> remark = std::make_shared<std::string>();

  // Until the reply ends or the client goes away.
  void run(const Send& send, const std::function<bool()>& is_connected) const {
    Clock::time_point last_sent = Clock::now();
    for (bool there = true; there && !writer->ending();) {
      std::string events;
      for (Update& update : updates.box->collect()) events += writer->add(std::move(update));
      if (events.empty() && Clock::now() - last_sent > longest_silence) events = ": still working\n\n";
      if (!events.empty()) last_sent = Clock::now();
      there = send(events) && is_connected();
    }
    updates.box->abandoned = true;
    const Usage& usage = writer->usage();
    *remark = text(" prompt={} cached={} generated={}{}", usage.prompt, usage.cached, usage.generated,
                   !writer->ending()              ? " hung-up"
                   : writer->ending()->is_error() ? " failed"
                                                  : "");
  }
};

}  // namespace

Replies::Replies(Assistant& assistant, Worker& worker, Metrics& metrics, std::string model,
                 const GenerationOptions& defaults)
    : assistant_(assistant),
      worker_(worker),
      metrics_(metrics),
      setting_{assistant.tokenizer(), std::move(model)},
      defaults_(defaults),
      prompter_(assistant) {
  choose_sampling({}, assistant.file(), {.thinking = true});  // bad values in the model's files fail here, once
}

std::unique_ptr<ReplyWriter> Replies::read(Api& api, const HttpRequest& request, CompletionRequest& ask) const {
  const JsonValue json = JsonValue::parse(request.read_body(), "the body");
  Fields body(json, "");
  ask.options = defaults_;
  std::unique_ptr<ReplyWriter> writer = api(body, ask, setting_);
  body.refuse_unread();
  apply_tool_choice(ask);
  return writer;
}

ConversationPrompt Replies::make_prompt(CompletionRequest& ask) const {
  if (ask.raw_prompt.is_null()) return prompter_.prompt(std::move(ask.conversation));
  if (ask.raw_prompt.is(JsonValue::Kind::string)) return {assistant_.raw_prompt(ask.raw_prompt.string())};
  Prompt prompt;
  for (const JsonValue& token : ask.raw_prompt.items()) {
    prompt.tokens.push_back(static_cast<int32_t>(std::clamp<double>(token.number(), INT32_MIN, INT32_MAX)));
  }
  return {std::move(prompt)};
}

std::unique_ptr<TokenFilter> Replies::make_filter(const CompletionRequest& ask, const Prompt& prompt) {
  const ReplyShape shape{ask.schema, ask.calls == CompletionRequest::Calls::required, prompter_.call_format(),
                         prompt.start, prompt.mode.thinking};
  if (!needs_grammar(shape, ask.rules)) return nullptr;
  if (ask.options.ignore_stop_tokens) fail("'ignore_eos' cannot be used with a schema, a strict tool or a forced call");
  if (ask.raw_prompt.is_null() && prompt.start == ReplyParser::Start::raw && (shape.schema || shape.needs_call)) {
    fail("a schema or a forced call cannot be used when the last message is the start of the assistant's reply");
  }
  auto grammar = std::make_unique<Grammar>();
  const Expr start = reply_grammar(*grammar, shape, ask.rules);
  std::call_once(tree_made_, [&] { tree_.emplace(assistant_.tokenizer()); });
  return std::make_unique<TokenFilter>(*tree_, std::move(grammar), start);
}

HttpResponse Replies::generate(Api& api, const HttpRequest& request) {
  CompletionRequest ask;
  const auto delivery = std::make_shared<Delivery>();
  delivery->writer = read(api, request, ask);
  ConversationPrompt prompt = make_prompt(ask);
  const Engine& engine = assistant_.engine();
  if (const size_t size = prompt.prompt.tokens.size(); std::cmp_greater(size, engine.context())) {
    // Agents shorten their history when they read these words.
    throw HttpError(400, text("prompt is too long: {} tokens > {} maximum context length", size, engine.context()),
                    "context_length_exceeded");
  }
  engine.check_tokens(prompt.prompt.tokens);
  std::unique_ptr<TokenFilter> filter = make_filter(ask, prompt.prompt);
  worker_.submit(std::make_unique<Generation>(assistant_, std::move(prompt), ask.options, std::move(ask.rules),
                                              std::move(filter), delivery->updates.box, metrics_),
                 request.key);
  if (ask.stream) {
    return {.content_type = "text/event-stream",
            .stream = [delivery,
                       is_connected = request.is_connected](const Send& send) { delivery->run(send, is_connected); },
            .remark = delivery->remark};
  }
  delivery->run([](std::string_view) { return true; }, request.is_connected);
  const std::optional<Ending>& ending = delivery->writer->ending();
  if (!ending) throw HttpError(499, "the client closed the connection");
  if (ending->is_error()) throw HttpError(ending->status, ending->detail);
  return {.body = delivery->writer->whole().dump(), .remark = delivery->remark};
}

HttpResponse Replies::count_tokens(Api& api, const HttpRequest& request) {
  CompletionRequest ask;
  read(api, request, ask);
  ask.conversation.only_counted = true;
  const auto count = static_cast<int>(make_prompt(ask).prompt.tokens.size());
  return {.body = JsonValue::object({{"input_tokens", count}}).dump()};
}

}  // namespace silt
