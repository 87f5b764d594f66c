#include "server/routes/model_routes.h"

#include "base/error.h"
#include "text/characters.h"

namespace silt {
namespace {

// With the fields of both APIs, and the context's length as vLLM names it.
JsonValue describe_offer(Models& models, const Offer& offer, const Rights& rights) {
  constexpr std::array kinds{"chat", "embedding", "reranking"};
  const ModelCard& card = *offer.card;
  JsonValue device;
  for (const ModelPool::Status& loaded : models.pool().loaded()) {
    if (loaded.card == offer.card) device = loaded.model->footprint().device;
  }
  return JsonValue::object({{"id", offer.name},
                            {"object", "model"},
                            {"created", card.installed.modified},
                            {"owned_by", "silt"},
                            {"type", "model"},
                            {"display_name", offer.name},
                            {"max_model_len", models.context_of(card)},
                            {"kind", kinds.at(static_cast<size_t>(card.kind))},
                            {"base", card.installed.name},
                            {"pocket", offer.pocket_name},
                            {"device", device},
                            {"vision", card.sees_images},
                            {"teaching", rights.may_teach && card.kind == ModelCard::Kind::chat}});
}

}  // namespace

std::vector<int32_t> tokenize_text(const Assistant& assistant, Fields& body) {
  const bool is_vllms = !body.any("prompt").is_null();  // which adds the start token unless it is told not to
  const std::string given = body.required_string(is_vllms ? "prompt" : "content");
  const std::vector<PromptPart> parts{{given, !body.flag("parse_special").value_or(true)}};
  const Tokenizer& tokenizer = assistant.tokenizer();
  std::vector<int32_t> tokens = tokenizer.encode(parts);
  const bool adds_start = body.flag(is_vllms ? "add_special_tokens" : "add_special").value_or(is_vllms);
  const std::optional<int32_t> start = tokenizer.start_token();
  if (adds_start && start && tokenizer.adds_start_token() && (tokens.empty() || tokens.front() != *start)) {
    tokens.insert(tokens.begin(), *start);
  }
  return tokens;
}

JsonValue describe_tokens(Assistant& assistant, Fields& body, std::span<const int32_t> tokens) {
  if (tokens.size() > JsonValue::max_values) fail("the text has more than {} tokens", JsonValue::max_values);
  const bool with_pieces = body.flag("with_pieces").value_or(false);
  JsonValue list = JsonValue::array();
  for (const int32_t token : tokens) {
    if (!with_pieces) {
      list.append(token);
      continue;
    }
    const std::string_view bytes = assistant.tokenizer().bytes(token);
    JsonValue piece = bytes;
    if (valid_utf8_size(bytes) < bytes.size()) {
      piece = JsonValue::array();
      for (const char byte : bytes) piece.append(static_cast<uint8_t>(byte));
    }
    list.append(JsonValue::object({{"id", token}, {"piece", piece}}));
  }
  return JsonValue::object({{"count", std::ssize(tokens)}, {"max_model_len", assistant.engine().context()}})
      .set("tokens", std::move(list));
}

JsonValue detokenize(const Tokenizer& tokenizer, Fields& body) {
  if (!body.any("tokens").is(JsonValue::Kind::array)) body.refuse("tokens", "must be a list of token ids");
  std::string decoded;
  for (const JsonValue& token : body.any("tokens").items()) {
    if (!token.is_integer() || token.number() < 0 || token.number() >= tokenizer.size()) {
      body.refuse("tokens", text("has {}, which is outside the model's vocabulary", printable(token.dump())));
    }
    decoded += tokenizer.bytes(static_cast<int32_t>(token.number()));
  }
  return JsonValue::object({{"content", decoded}, {"prompt", decoded}});
}

// The model's path stays private.
HttpResponse report_properties(Models& models, const HttpRequest& request) {
  const ChatTarget target = models.acquire_chat(request);
  Assistant& assistant = target.model->assistant();
  const Tokenizer& tokenizer = assistant.tokenizer();
  const auto spelled = [&](std::optional<int32_t> token) { return token ? tokenizer.bytes(*token) : ""; };
  const ReplyMode mode =
      assistant.template_source() ? assistant.chat_prompt({{"user", "Hello"}}, {}).mode : ReplyMode();
  const Sampling sampling = choose_sampling({}, assistant.file(), mode);
  const JsonValue parameters = JsonValue::object({{"temperature", sampling.temperature},
                                                  {"top_k", sampling.top_k},
                                                  {"top_p", sampling.top_p},
                                                  {"min_p", sampling.min_p},
                                                  {"repeat_penalty", sampling.repeat_penalty},
                                                  {"presence_penalty", sampling.presence_penalty},
                                                  {"frequency_penalty", sampling.frequency_penalty}});
  const JsonValue settings = JsonValue::object({{"n_ctx", assistant.engine().context()}, {"params", parameters}});
  const JsonValue properties = JsonValue::object(
      {{"default_generation_settings", settings},
       {"total_slots", models.settings().slots.value_or(assistant.engine().capacity().outputs)},
       {"model_alias", target.name},
       {"model_path", target.name},
       {"modalities", JsonValue::object({{"vision", assistant.images().has_tower()}, {"audio", false}})},
       {"chat_template", assistant.template_source().value_or("")},
       {"bos_token", spelled(tokenizer.start_token())},
       {"eos_token", spelled(tokenizer.end_token())}});
  return {.body = properties.dump()};
}

HttpResponse list_models(Models& models, const HttpRequest& request) {
  JsonValue list = JsonValue::array();
  for (const Offer& offer : models.list(request)) list.append(describe_offer(models, offer, request.rights));
  return {.body = JsonValue::object({{"object", "list"}, {"data", std::move(list)}, {"has_more", false}}).dump()};
}

HttpResponse find_model(Models& models, const HttpRequest& request, const std::string& name) {
  const Offer offer = models.find(request, JsonValue::object({{"model", name}}));
  return {.body = describe_offer(models, offer, request.rights).dump()};
}

}  // namespace silt
