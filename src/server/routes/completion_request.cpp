#include "server/routes/completion_request.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"

namespace silt {
namespace {

using Kind = JsonValue::Kind;

constexpr size_t max_stops = 64;
constexpr size_t longest_stop = 1000;
constexpr size_t max_biases = 4096;
constexpr size_t max_tools = 1024;
constexpr size_t longest_tool_name = 256;

void set_if_given(std::optional<bool>& setting, std::optional<bool> given) { setting = given ? given : setting; }

void read_budget(Fields& fields, std::string_view key, CompletionRequest& ask) {
  if (const auto budget = fields.integer(key, -1)) ask.options.thinking.budget = *budget < 0 ? INT_MAX : *budget;
}

void read_token_limit(Fields& body, std::string_view key, CompletionRequest& ask) {
  const std::optional<int> limit = body.integer(key, -1);
  if (limit == 0) body.refuse(key, "must be at least 1");
  if (limit) ask.options.max_tokens = *limit < 0 ? INT_MAX : *limit;
}

void read_biases(Fields& body, CompletionRequest& ask) {
  if (body.any("logit_bias") == JsonValue::array()) return;
  Fields given = body.object("logit_bias");
  if (given.whole().members().size() > max_biases)
    body.refuse("logit_bias", text("may have {} tokens at most", max_biases));
  std::map<int32_t, float> biases;
  for (const auto& [key, value] : given.whole().members()) {
    int32_t token = -1;
    const char* end = key.data() + key.size();
    if (std::from_chars(key.data(), end, token).ptr != end || token < 0) given.refuse(key, "is not a token id");
    biases[token] = static_cast<float>(given.number(key, -100, 100).value_or(0));
  }
  for (const auto& [token, bias] : biases) ask.options.biases.push_back({token, 0, bias});
}

Fields nested_or_flat(Fields& fields, std::string_view key) {
  return fields.whole().find(key) ? fields.object(key) : fields;
}

}  // namespace

void read_generation_options(Fields& body, CompletionRequest& ask) {
  body.ignore({"model", "user", "metadata", "service_tier", "safety_identifier", "prompt_cache_key",
               "prompt_cache_retention", "prompt_cache_options", "keep_alive", "priority", "verbosity", "truncation",
               "store"});
  ask.stream = body.flag("stream").value_or(false);
  SamplingChoices& sampling = ask.options.sampling;
  sampling.temperature = body.number("temperature", 0, 100);
  sampling.top_p = body.number("top_p", 0, 1);
  sampling.min_p = body.number("min_p", 0, 1);
  sampling.presence_penalty = body.number("presence_penalty", -100, 100);
  sampling.frequency_penalty = body.number("frequency_penalty", -100, 100);
  for (const char* key : {"repetition_penalty", "repeat_penalty"}) {
    if (const auto penalty = body.number(key, 0.01, 100)) sampling.repeat_penalty = penalty;
  }
  if (const auto top_k = body.integer("top_k", -1)) sampling.top_k = std::clamp(*top_k, 0, 1'000'000);
  if (const auto seed = body.number("seed", -0x1p63, 0x1p64); seed && *seed != -1) {
    if (!body.any("seed").is_integer()) body.refuse("seed", "must be a whole number");
    sampling.seed = std::strtoull(body.any("seed").dump().c_str(), nullptr, 10);
  }
  read_biases(body, ask);
  for (const char* key : {"max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict"}) {
    read_token_limit(body, key, ask);
  }
  ask.options.use_pocket = body.flag("pocket").value_or(true);
  ask.options.use_cache = body.flag("cache_prompt").value_or(true);
  ask.options.ignore_stop_tokens = body.flag("ignore_eos").value_or(false);
}

void read_stops(Fields& body, std::string_view key, CompletionRequest& ask) {
  ask.rules.stops = body.strings(key);
  std::erase(ask.rules.stops, "");
  const auto is_long = [](const std::string& stop) { return stop.size() > longest_stop; };
  if (ask.rules.stops.size() > max_stops || std::ranges::any_of(ask.rules.stops, is_long)) {
    body.refuse(key, text("may have {} sequences of {} bytes at most", max_stops, longest_stop));
  }
}

void read_effort(Fields& fields, std::string_view key, CompletionRequest& ask) {
  const std::string effort = fields.word(key, {"none", "minimal", "low", "medium", "high", "xhigh", "max"});
  if (effort.empty()) return;
  ask.conversation.thinking = effort != "none";
  if (effort != "none")
    ask.conversation.effort = std::ranges::find(reasoning_efforts, effort) - reasoning_efforts.begin();
}

void read_thinking(Fields& body, CompletionRequest& ask) {
  Conversation& conversation = ask.conversation;
  Fields variables = body.object("chat_template_kwargs");
  Fields reasoning = body.object("reasoning");
  read_effort(body, "reasoning_effort", ask);
  read_effort(variables, "reasoning_effort", ask);
  read_effort(reasoning, "effort", ask);
  read_budget(reasoning, "max_tokens", ask);
  set_if_given(conversation.thinking, reasoning.flag("enabled"));
  reasoning.ignore({"summary", "generate_summary"});  // the whole reasoning is given
  reasoning.allow_only("exclude", {false});
  const std::string kept = reasoning.word("context", {"auto", "current_turn", "all_turns"});
  reasoning.ignore_unread();

  if (body.any("thinking").is(Kind::object)) {
    Fields thinking = body.object("thinking");
    conversation.thinking = thinking.required_word("type", {"enabled", "adaptive", "disabled"}) != "disabled";
    read_budget(thinking, "budget_tokens", ask);
    thinking.word("display", {"summarized", "omitted"});
    thinking.ignore_unread();
  } else {
    set_if_given(conversation.thinking, body.flag("thinking"));
  }
  for (const char* key : {"think", "enable_thinking"}) set_if_given(conversation.thinking, body.flag(key));
  for (const char* key : {"thinking", "enable_thinking"}) set_if_given(conversation.thinking, variables.flag(key));
  for (const char* key : {"thinking_budget", "thinking_budget_tokens", "thinking_token_budget", "reasoning_budget"}) {
    read_budget(body, key, ask);
  }
  ask.options.thinking.break_loops = body.flag("break_loops").value_or(ask.options.thinking.break_loops);

  if (!variables.whole().is_null()) conversation.variables = variables.whole();
  if (!kept.empty() && kept != "auto") conversation.variables.set("preserve_thinking", kept == "all_turns");
  if (const auto keep = body.flag("preserve_thinking")) conversation.variables.set("preserve_thinking", *keep);
  conversation.variables.erase("reasoning_effort");
}

void read_tool(Fields function, std::string_view schema_key, CompletionRequest& ask) {
  Tool tool{function.required_string("name"), function.object(schema_key).whole(),
            function.flag("strict").value_or(false)};
  if (tool.name.empty() || tool.name.size() > longest_tool_name ||
      tool.name.find_first_of("<>\r\n") != std::string::npos) {
    function.refuse("name", text("must have 1 to {} bytes, without <, > and line breaks", longest_tool_name));
  }
  if (std::ranges::count(ask.rules.tools, tool.name, &Tool::name) > 0) function.refuse("name", "is given to two tools");
  if (ask.rules.tools.size() == max_tools) fail("there are more than {} tools", max_tools);

  JsonValue shown = JsonValue::object();
  for (const auto& [key, value] : function.whole().members()) {
    if (key == schema_key) shown.set("parameters", value);
    if (key == "name" || key == "description" || key == "input_examples") shown.set(key, value);
  }
  ask.conversation.tools.append(JsonValue::object({{"type", "function"}, {"function", shown}}));
  ask.rules.tools.push_back(std::move(tool));
}

void read_tool_choice(Fields& body, CompletionRequest& ask) {
  if (body.flag("parallel_tool_calls") == false) ask.rules.max_calls = 1;
  if (body.any("tool_choice").is(Kind::object)) {
    Fields choice = body.object("tool_choice");
    choice.required_word("type", {"function", "custom"});
    ask.only_tool = nested_or_flat(choice, "function").required_string("name");
    ask.calls = CompletionRequest::Calls::required;
  } else if (const std::string choice = body.word("tool_choice", {"none", "auto", "required"}); !choice.empty()) {
    ask.calls = choice == "none"   ? CompletionRequest::Calls::none
                : choice == "auto" ? CompletionRequest::Calls::automatic
                                   : CompletionRequest::Calls::required;
  }
}

void read_openai_format(Fields format, CompletionRequest& ask) {
  if (format.whole().is_null()) return;
  const std::string type = format.required_word("type", {"text", "json_object", "json_schema"});
  if (type == "text") return;
  Fields holder = nested_or_flat(format, "json_schema");
  const JsonValue& schema = holder.any("schema");
  if (type == "json_schema" && schema.is_null()) holder.refuse("schema", "is missing");
  ask.schema = schema.is_null() ? JsonValue::object({{"type", "object"}}) : schema;
}

}  // namespace silt
