#include "server/routes/replies.h"

#include <algorithm>

#include "chat/json_repair.h"
#include "chat/reply_grammar.h"
#include "server/routes/model_routes.h"
#include "server/routes/unsupported.h"

namespace silt {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t max_tool_bytes = 2'000'000;
constexpr size_t max_logged_names = 256;
constexpr auto longest_silence = std::chrono::seconds(5);  // proxies and clients give up on a silent stream

void apply_tool_choice(CompletionRequest& ask) {
  std::vector<Tool>& tools = ask.rules.tools;
  if (ask.conversation.tools.dump().size() > max_tool_bytes)
    fail("'tools' is larger than {}", human_bytes(max_tool_bytes));
  if (ask.calls == CompletionRequest::Calls::none) {
    ask.rules.max_calls = 0;  // the tools stay in the prompt, whose saved state can then be reused
    if (ask.schema) tools.clear();
  } else if (!ask.only_tool.empty()) {
    std::erase_if(tools, [&](const Tool& tool) { return tool.name != ask.only_tool; });
    ask.rules.max_calls = 1;
  }
  if (ask.calls == CompletionRequest::Calls::required && tools.empty())
    fail("'tool_choice' asks for a tool that is not in 'tools'");
}

JsonValue read_json_body(const HttpRequest& request) {
  std::string body = request.read_body();
  replace_lone_surrogates(body);
  return JsonValue::parse(body, "the body");
}

[[noreturn]] void refuse_response_id(const std::string& id) {
  throw HttpError(404, text("no response with the id '{}' is stored", printable(id)));
}

// One reply, as its connection sees it.
struct Delivery {
  std::unique_ptr<ReplyWriter> writer;
  MailboxReader<Update> updates;
  std::shared_ptr<std::string> remark = std::make_shared<std::string>();
  std::function<void(std::unique_ptr<Generation>)> submit;
  // By the first choice of a prompt, its others. They wait until that one has computed the prompt for them.
  std::map<int, std::vector<std::unique_ptr<Generation>>> followers;
  std::vector<ReplyCheck> checks;  // by choice

  std::string add(Update update) {
    checks[update.choice].add(update.delta);
    if (update.ending && !update.ending->is_error() && !update.ending->is_cut_off()) {
      if (const auto fault = checks[update.choice].find_fault()) update.ending = {Ending::Reason::failed, *fault, 422};
    }
    auto waiting = update.usage.generated > 0 || update.ending ? followers.extract(update.choice)
                                                               : decltype(followers)::node_type();
    std::string events = writer->add(std::move(update));
    if (waiting.empty() || writer->ending()) return events;
    try {
      for (std::unique_ptr<Generation>& follower : waiting.mapped()) submit(std::move(follower));
    } catch (const HttpError& error) {
      events += writer->add(
          {.ending = Ending{Ending::Reason::failed, error.what(), error.status}, .choice = waiting.key() + 1});
    }
    return events;
  }

  // Until the reply ends or the client goes away.
  void run(const Send& send, const std::function<bool()>& is_connected) {
    Clock::time_point last_sent = Clock::now();
    for (bool there = true; there && !writer->ending();) {
      std::string events;
      for (Update& update : updates.box->collect()) events += add(std::move(update));
      if (events.empty() && !writer->ending() && Clock::now() - last_sent > longest_silence)
        events = writer->keep_alive();
      if (!events.empty()) last_sent = Clock::now();
      there = send(events) && is_connected();
    }
    updates.box->abandoned = true;
    const Usage usage = writer->usage();
    *remark = text(" prompt={} cached={} generated={}{}", usage.prompt, usage.cached, usage.generated,
                   !writer->ending()              ? " hung-up"
                   : writer->ending()->is_error() ? " failed"
                                                  : "");
  }
};

}  // namespace

Replies::Replies(Assistant& assistant, Worker& worker, Metrics& metrics, std::string model,
                 const GenerationOptions& defaults, Note note)
    : assistant_(assistant),
      worker_(worker),
      metrics_(metrics),
      model_(std::move(model)),
      defaults_(defaults),
      prompter_(assistant),
      note_(std::move(note)) {
  choose_sampling({}, assistant.file(), {.thinking = true});  // bad values in the model's files fail here, once
}

std::unique_ptr<ReplyWriter> Replies::read(Api& api, Fields& body, int key, CompletionRequest& ask) {
  ask.options = defaults_;
  ask.rules.format = prompter_.call_format();
  std::unique_ptr<ReplyWriter> writer = api(body, ask, {assistant_.tokenizer(), model_, store_, key});
  refuse_unsupported(body);
  body.ignore_unread();
  apply_tool_choice(ask);
  for (const TokenCount& biased : ask.options.biases) {
    if (biased.token < assistant_.tokenizer().size()) continue;
    body.refuse("logit_bias", text("has the token {}, which is outside the model's vocabulary", biased.token));
  }
  return writer;
}

void Replies::log_once(const std::vector<std::string>& ignored) {
  const std::lock_guard lock(log_mutex_);
  for (const std::string& what : ignored) {
    if (logged_.size() < max_logged_names && logged_.insert(what).second) note_("ignoring " + what);
  }
}

std::vector<ConversationPrompt> Replies::make_prompts(CompletionRequest& ask) const {
  std::vector<ConversationPrompt> prompts;
  if (ask.raw_prompts.empty()) prompts.push_back(prompter_.prompt(std::move(ask.conversation)));
  for (const JsonValue& raw : ask.raw_prompts) {
    Prompt prompt = raw.is(JsonValue::Kind::string) ? assistant_.raw_prompt(raw.string()) : Prompt();
    for (const JsonValue& token : raw.items()) {
      prompt.tokens.push_back(static_cast<int32_t>(std::clamp<double>(token.number(), INT32_MIN, INT32_MAX)));
    }
    prompts.push_back({std::move(prompt)});
  }
  return prompts;
}

void Replies::check_prompt(const Prompt& prompt) const {
  const Engine& engine = assistant_.engine();
  if (const size_t size = prompt.tokens.size(); std::cmp_greater(size, engine.context())) {
    // Agents shorten their history when they read these words.
    throw HttpError(400, text("prompt is too long: {} tokens > {} maximum context length", size, engine.context()),
                    "context_length_exceeded");
  }
  engine.check_tokens(prompt.tokens);
}

Constraint Replies::make_constraint(const CompletionRequest& ask, const Prompt& prompt) {
  if (ask.rules.max_calls == 0 && !ask.rules.tools.empty()) {
    std::call_once(ban_made_, [&] { ban_.emplace(assistant_.tokenizer(), prompter_.call_format()); });
    return {.ban = &*ban_};
  }
  const ReplyShape shape{ask.schema, ask.calls == CompletionRequest::Calls::required, prompter_.call_format(),
                         prompt.start, prompt.mode.thinking};
  if (!needs_grammar(shape, ask.rules)) return {};
  if (ask.options.ignore_stop_tokens) fail("'ignore_eos' cannot be used with a schema, a strict tool or a forced call");
  if (ask.raw_prompts.empty() && prompt.start == ReplyParser::Start::raw && (shape.schema || shape.needs_call)) {
    fail("a schema or a forced call cannot be used when the last message is the start of the assistant's reply");
  }
  auto grammar = std::make_unique<Grammar>();
  const Expr start = reply_grammar(*grammar, shape, ask.rules);
  std::call_once(tree_made_, [&] { tree_.emplace(assistant_.tokenizer()); });
  return {std::make_unique<TokenFilter>(*tree_, std::move(grammar), start), nullptr,
          !shape.schema && !shape.needs_call};
}

HttpResponse Replies::generate(Api& api, const HttpRequest& request) {
  const JsonValue json = read_json_body(request);
  std::vector<std::string> ignored;
  Fields body(json, "", &ignored);
  CompletionRequest ask;
  const auto delivery = std::make_shared<Delivery>();
  delivery->writer = read(api, body, request.key, ask);
  delivery->submit = [this, key = request.key](auto generation) { worker_.submit(std::move(generation), key); };
  std::vector<std::unique_ptr<Generation>> leaders;
  GenerationOptions options = ask.options;
  for (const ConversationPrompt& prompt : make_prompts(ask)) {
    check_prompt(prompt.prompt);
    for (int index = 0; index < ask.choices_per_prompt; ++index, ++options.choice) {
      if (ask.options.sampling.seed) options.sampling.seed = *ask.options.sampling.seed + index;
      delivery->checks.emplace_back(ask.schema, ask.calls == CompletionRequest::Calls::required, ask.rules);
      (index == 0 ? leaders : delivery->followers[options.choice - index])
          .push_back(std::make_unique<Generation>(assistant_, prompt, options, ask.rules,
                                                  make_constraint(ask, prompt.prompt), delivery->updates.box,
                                                  metrics_));
    }
  }
  for (std::unique_ptr<Generation>& leader : leaders) delivery->submit(std::move(leader));
  log_once(ignored);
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
  const JsonValue json = read_json_body(request);
  Fields body(json, "");
  CompletionRequest ask;
  read(api, body, request.key, ask);
  ask.conversation.only_counted = true;
  return {.body = JsonValue::object({{"input_tokens", std::ssize(make_prompts(ask)[0].prompt.tokens)}}).dump()};
}

HttpResponse Replies::tokenize(const HttpRequest& request) {
  const JsonValue json = read_json_body(request);
  Fields body(json, "");
  if (json["messages"].is_null())
    return {.body = describe_tokens(assistant_, body, tokenize_text(assistant_, body)).dump()};
  CompletionRequest ask;
  read(read_chat_completion, body, request.key, ask);
  ask.conversation.only_counted = true;
  return {.body = describe_tokens(assistant_, body, make_prompts(ask)[0].prompt.tokens).dump()};
}

HttpResponse Replies::detokenize(const HttpRequest& request) {
  const JsonValue json = read_json_body(request);
  Fields body(json, "");
  return {.body = silt::detokenize(assistant_.tokenizer(), body).dump()};
}

HttpResponse Replies::find_response(const HttpRequest& request, const std::string& id) {
  std::optional<std::string> found = store_.find(request.key, id);
  if (!found) refuse_response_id(id);
  return {.body = std::move(*found)};
}

HttpResponse Replies::delete_response(const HttpRequest& request, const std::string& id) {
  if (!store_.erase(request.key, id)) refuse_response_id(id);
  return {.body = JsonValue::object({{"id", id}, {"object", "response"}, {"deleted", true}}).dump()};
}

}  // namespace silt
