#include "server/routes/embeddings.h"

#include <algorithm>
#include <charconv>
#include <numeric>

#include "server/http/base64.h"
#include "server/models/embedding_model.h"
#include "server/routes/fields.h"
#include "server/routes/replies.h"

namespace silt {
namespace {

constexpr size_t max_embedding_inputs = 2048;  // as OpenAI's

// A request's model, which stays loaded while this lives.
struct EmbeddingTarget {
  std::shared_ptr<EmbeddingModel> model;
  std::string name;
};

EmbeddingTarget acquire_encoder(Models& models, const HttpRequest& request, const JsonValue& body,
                                ModelCard::Kind kind) {
  const Offer offer = models.find(request, body);
  const std::string& name = offer.card->installed.name;
  if (offer.card->kind != kind) {
    fail("{} is not {}", name, kind == ModelCard::Kind::embedding ? "an embedding model" : "a reranker");
  }
  auto model = std::dynamic_pointer_cast<EmbeddingModel>(models.acquire(request, body));
  if (!model) throw HttpError(503, text("{} has just been replaced; try again", name));
  return {std::move(model), name};
}

void limit_inputs(Fields& body, std::string_view key) {
  const size_t count = body.any(key).items().size();
  if (count > max_embedding_inputs) {
    body.refuse(key, text("has {} texts; send at most {} at a time", count, max_embedding_inputs));
  }
}

std::vector<std::string> read_inputs(Fields& body) {
  const auto is_tokens = [](const JsonValue& item) {
    return item.is(JsonValue::Kind::number) || item.is(JsonValue::Kind::array);
  };
  if (std::ranges::any_of(body.any("input").items(), is_tokens)) {
    body.refuse("input",
                "must be text, since clients take token ids from OpenAI's vocabulary; in LangChain, set "
                "check_embedding_ctx_length=False");
  }
  limit_inputs(body, "input");
  return body.strings("input");
}

EmbeddingOptions read_embedding_options(Fields& body) {
  body.ignore({"model", "keep_alive", "user"});
  return {.truncate = body.flag("truncate").value_or(true), .prompt_name = body.string("prompt_name")};
}

std::vector<Encoded> embed_inputs(const EmbeddingTarget& target, const std::vector<std::string>& inputs,
                                  const EmbeddingOptions& options, const HttpRequest& request) {
  const auto job = [&](Embedder& embedder, const EmbeddingOptions& with) { return embedder.embed(inputs, with); };
  return target.model->perform(job, options, request.is_connected);
}

int64_t total_tokens(const std::vector<Encoded>& results) {
  int64_t total = 0;
  for (const Encoded& result : results) total += result.tokens;
  return total;
}

JsonValue embedding_usage(const std::vector<Encoded>& results) {
  return JsonValue::object({{"prompt_tokens", total_tokens(results)}, {"total_tokens", total_tokens(results)}});
}

// Vectors are written straight into the body: as JSON values they would take twenty times their size.
void append_numbers(const std::vector<float>& values, std::string& body) {
  body += '[';
  for (const float value : values) {
    std::array<char, 32> digits;
    body.append(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr) += ',';
  }
  body.back() = ']';
}

void append_base64(const std::vector<float>& values, std::string& body) {
  body += '"' + to_base64({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)}) + '"';
}

// The object, with a last member that lists what `append` writes for each result.
std::string with_list(const JsonValue& object, std::string_view key, const std::vector<Encoded>& results,
                      const std::function<void(size_t, std::string&)>& append) {
  std::string body = object.dump();
  body.pop_back();
  body += text(R"(,"{}":[)", key);
  for (size_t index = 0; index < results.size(); ++index) append(index, index > 0 ? body += ',' : body);
  return body += "]}";
}

// For the log.
std::shared_ptr<std::string> describe_work(const std::vector<Encoded>& results) {
  const auto cut = std::ranges::count(results, true, &Encoded::truncated);
  return std::make_shared<std::string>(text(", {} inputs, {} tokens{}", results.size(), total_tokens(results),
                                            cut > 0 ? text(", {} truncated", cut) : ""));
}

}  // namespace

HttpResponse create_embeddings(Models& models, const HttpRequest& request) {
  const JsonValue json = read_json_body(request);
  Fields body(json, "");
  const std::vector<std::string> inputs = read_inputs(body);
  if (inputs.empty()) body.refuse("input", "is missing or empty");
  EmbeddingOptions options = read_embedding_options(body);
  options.dimensions = body.integer("dimensions", 1).value_or(0);
  const auto append = body.word("encoding_format", {"float", "base64"}) == "base64" ? append_base64 : append_numbers;
  body.allow_only("normalize", {true});
  body.allow_only("truncate_prompt_tokens", {-1});
  const EmbeddingTarget target = acquire_encoder(models, request, json, ModelCard::Kind::embedding);
  const std::vector<Encoded> results = embed_inputs(target, inputs, options, request);
  const auto append_item = [&](size_t index, std::string& to) {
    to += text(R"({{"object":"embedding","index":{},"truncated":{},"embedding":)", index, results[index].truncated);
    append(results[index].values, to);
    to += '}';
  };
  const JsonValue head =
      JsonValue::object({{"object", "list"}, {"model", target.name}, {"usage", embedding_usage(results)}});
  return {.body = with_list(head, "data", results, append_item), .remark = describe_work(results)};
}

// Without an input it only loads the model.
HttpResponse ollama_embed(Models& models, const HttpRequest& request) {
  const auto start = std::chrono::steady_clock::now();
  const auto nanoseconds = [&] {
    return int64_t{std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count()};
  };
  const JsonValue json = read_json_body(request);
  Fields body(json, "");
  const std::vector<std::string> inputs = json["input"] == "" ? std::vector<std::string>() : read_inputs(body);
  EmbeddingOptions options = read_embedding_options(body);
  options.dimensions = body.integer("dimensions", 0).value_or(0);
  const EmbeddingTarget target = acquire_encoder(models, request, json, ModelCard::Kind::embedding);
  const int64_t load_duration = nanoseconds();
  const std::vector<Encoded> results = embed_inputs(target, inputs, options, request);
  const JsonValue head = JsonValue::object({{"model", target.name},
                                            {"total_duration", nanoseconds()},
                                            {"load_duration", load_duration},
                                            {"prompt_eval_count", total_tokens(results)}});
  const auto append_item = [&](size_t index, std::string& to) { append_numbers(results[index].values, to); };
  return {.body = with_list(head, "embeddings", results, append_item), .remark = describe_work(results)};
}

HttpResponse rerank_documents(Models& models, const HttpRequest& request) {
  const JsonValue json = read_json_body(request);
  Fields body(json, "");
  const std::string query = body.required_string("query");
  if (!body.any("documents").is(JsonValue::Kind::array)) body.refuse("documents", "must be a list of texts");
  limit_inputs(body, "documents");
  std::vector<std::string> documents;
  for (const JsonValue& item : body.any("documents").items()) {
    const JsonValue& content = item.is(JsonValue::Kind::object) ? item["text"] : item;
    if (!content.is(JsonValue::Kind::string)) body.refuse("documents", "must hold strings, or objects with a text");
    documents.emplace_back(content.string());
  }
  const size_t top_n = body.integer("top_n", 0).value_or(0);
  const bool return_documents = body.flag("return_documents").value_or(false);
  const EmbeddingOptions options = read_embedding_options(body);
  for (const char* key : {"rank_fields", "max_chunks_per_doc", "max_tokens_per_doc"}) body.allow_only(key, {});
  const EmbeddingTarget target = acquire_encoder(models, request, json, ModelCard::Kind::reranking);
  const std::vector<Encoded> results = target.model->perform(
      [&](Embedder& embedder, const EmbeddingOptions& with) { return embedder.rerank(query, documents, with); },
      options, request.is_connected);

  std::vector<int> order(results.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int index) { return results[index].values[0]; });
  if (top_n > 0 && top_n < order.size()) order.resize(top_n);
  JsonValue ranked = JsonValue::array();
  for (const int index : order) {
    JsonValue item = JsonValue::object(
        {{"index", index}, {"relevance_score", results[index].values[0]}, {"truncated", results[index].truncated}});
    if (return_documents) item.set("document", JsonValue::object({{"text", documents[index]}}));
    ranked.append(std::move(item));
  }
  JsonValue reply = JsonValue::object({{"model", target.name}, {"usage", embedding_usage(results)}});
  return {.body = reply.set("results", std::move(ranked)).dump(), .remark = describe_work(results)};
}

}  // namespace silt
