#include "server/routes/replies.h"

#include <algorithm>

#include "chat/json_repair.h"
#include "chat/reply_grammar.h"
#include "server/routes/model_routes.h"
#include "server/routes/ollama.h"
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

[[noreturn]] void refuse_response_id(const std::string& id) {
  throw HttpError(404, text("no response with the id '{}' is stored", printable(id)));
}

std::vector<ConversationPrompt> make_prompts(ChatModel& model, CompletionRequest& ask) {
  std::vector<ConversationPrompt> prompts;
  if (ask.raw_prompts.empty()) prompts.push_back(model.prompter().prompt(std::move(ask.conversation)));
  for (const JsonValue& raw : ask.raw_prompts) {
    Prompt prompt = raw.is(JsonValue::Kind::string) ? model.assistant().raw_prompt(raw.string()) : Prompt();
    for (const JsonValue& token : raw.items()) {
      prompt.tokens.push_back(static_cast<int32_t>(std::clamp<double>(token.number(), INT32_MIN, INT32_MAX)));
    }
    prompts.push_back({std::move(prompt)});
  }
  return prompts;
}

void check_prompt(const Engine& engine, const Prompt& prompt) {
  if (const size_t size = prompt.tokens.size(); std::cmp_greater(size, engine.context())) {
    // Agents shorten their history when they read these words.
    throw HttpError(400, text("prompt is too long: {} tokens > {} maximum context length", size, engine.context()),
                    "context_length_exceeded");
  }
  engine.check_tokens(prompt.tokens);
}

Constraint make_constraint(ChatModel& model, const CompletionRequest& ask, const Prompt& prompt) {
  if (ask.rules.max_calls == 0 && !ask.rules.tools.empty()) return {.ban = &model.call_ban()};
  const ReplyShape shape{ask.schema, ask.calls == CompletionRequest::Calls::required, model.prompter().call_format(),
                         prompt.start, prompt.mode.thinking};
  if (!needs_grammar(shape, ask.rules)) return {};
  if (ask.options.ignore_stop_tokens) fail("'ignore_eos' cannot be used with a schema, a strict tool or a forced call");
  if (ask.raw_prompts.empty() && prompt.start == ReplyParser::Start::raw && (shape.schema || shape.needs_call)) {
    fail("a schema or a forced call cannot be used when the last message is the start of the assistant's reply");
  }
  auto grammar = std::make_unique<Grammar>();
  const Expr start = reply_grammar(*grammar, shape, ask.rules);
  return {std::make_unique<TokenFilter>(model.token_tree(), std::move(grammar), start), nullptr,
          !shape.schema && !shape.needs_call};
}

// One reply, as its connection sees it.
struct Delivery {
  ChatTarget target;  // first, since the rest refers to its model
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

JsonValue read_json_body(const HttpRequest& request) {
  std::string body = request.read_body();
  replace_lone_surrogates(body);
  return JsonValue::parse(body, "the body");
}

ReplyWriter::Setting Replies::setting_for(const ChatTarget& target, const HttpRequest& request) {
  return {target.model->assistant().tokenizer(), target.model->assistant().images(), target.name, store_, request.key};
}

std::unique_ptr<ReplyWriter> Replies::read(Api& api, Fields& body, ChatModel& model,
                                           const ReplyWriter::Setting& setting, CompletionRequest& ask) const {
  ask.options = defaults_;
  ask.rules.format = model.prompter().call_format();
  std::unique_ptr<ReplyWriter> writer = api(body, ask, setting);
  apply_modelfile(model.preset().parameters, model.preset().system, ask);
  refuse_unsupported(body);
  body.ignore_unread();
  apply_tool_choice(ask);
  for (const TokenCount& biased : ask.options.biases) {
    if (biased.token < setting.tokenizer.size()) continue;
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

HttpResponse Replies::generate(Api& api, const HttpRequest& request) {
  return generate(api, request, read_json_body(request));
}

HttpResponse Replies::generate_as_ollama(Api& api, const HttpRequest& request) {
  const JsonValue json = read_json_body(request);
  Fields body(json, "");
  const bool is_chat = &api == &read_ollama_chat;
  if (is_chat ? !body.objects("messages").empty() : !body.string("prompt").empty()) return generate(api, request, json);
  const Offer offer = models_.find(request, json);
  const bool unloads = models_.keep_alive(json) == KeepAlive::zero() && !json["keep_alive"].is_null();
  unloads ? models_.pool().unload(offer.card->installed.name) : void(models_.acquire(request, json));
  return {.body = describe_ollama_load(offer.name, is_chat, unloads ? "unload" : "load").dump() + "\n"};
}

HttpResponse Replies::generate(Api& api, const HttpRequest& request, const JsonValue& json) {
  const Clock::time_point received = Clock::now();
  std::vector<std::string> ignored;
  Fields body(json, "", &ignored);
  CompletionRequest ask;
  const auto delivery = std::make_shared<Delivery>();
  const ChatTarget& target = delivery->target = models_.acquire_chat(request, json);
  ChatModel& model = *target.model;
  ReplyWriter::Setting setting = setting_for(target, request);
  setting.received = received;
  setting.load_time = Clock::now() - received;
  delivery->writer = read(api, body, model, setting, ask);
  delivery->submit = [&target, key = request.key](auto generation) {
    target.model->worker().submit(std::move(generation), target.pocket, key);
  };
  std::vector<std::unique_ptr<Generation>> leaders;
  GenerationOptions options = ask.options;
  for (const ConversationPrompt& prompt : make_prompts(model, ask)) {
    check_prompt(model.assistant().engine(), prompt.prompt);
    for (int index = 0; index < ask.choices_per_prompt; ++index, ++options.choice) {
      if (ask.options.sampling.seed) options.sampling.seed = *ask.options.sampling.seed + index;
      delivery->checks.emplace_back(ask.schema, ask.calls == CompletionRequest::Calls::required, ask.rules);
      (index == 0 ? leaders : delivery->followers[options.choice - index])
          .push_back(std::make_unique<Generation>(model.assistant(), prompt, options, ask.rules,
                                                  make_constraint(model, ask, prompt.prompt), delivery->updates.box,
                                                  metrics_));
    }
  }
  for (std::unique_ptr<Generation>& leader : leaders) delivery->submit(std::move(leader));
  log_once(ignored);
  if (ask.stream) {
    return {.content_type = std::string(delivery->writer->stream_type()),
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
  const ChatTarget target = models_.acquire_chat(request, json);
  read(api, body, *target.model, setting_for(target, request), ask);
  ask.conversation.only_counted = true;
  return {
      .body =
          JsonValue::object({{"input_tokens", std::ssize(make_prompts(*target.model, ask)[0].prompt.tokens)}}).dump()};
}

CompletionRequest Replies::read_chat(const ChatTarget& target, const HttpRequest& request, const JsonValue& json) {
  Fields body(json, "");
  CompletionRequest ask;
  read(read_chat_completion, body, *target.model, setting_for(target, request), ask);
  return ask;
}

HttpResponse Replies::tokenize(const HttpRequest& request) {
  const JsonValue json = read_json_body(request);
  Fields body(json, "");
  const ChatTarget target = models_.acquire_chat(request, json);
  Assistant& assistant = target.model->assistant();
  if (json["messages"].is_null())
    return {.body = describe_tokens(assistant, body, tokenize_text(assistant, body)).dump()};
  CompletionRequest ask = read_chat(target, request, json);
  ask.conversation.only_counted = true;
  return {.body = describe_tokens(assistant, body, make_prompts(*target.model, ask)[0].prompt.tokens).dump()};
}

HttpResponse Replies::detokenize(const HttpRequest& request) {
  const JsonValue json = read_json_body(request);
  Fields body(json, "");
  const ChatTarget target = models_.acquire_chat(request, json);
  return {.body = silt::detokenize(target.model->assistant().tokenizer(), body).dump()};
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
