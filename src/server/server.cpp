#include "server/server.h"

#include "server/routes/embeddings.h"
#include "server/routes/fired_route.h"
#include "server/routes/model_routes.h"
#include "server/routes/ollama.h"
#include "server/routes/ollama_models.h"
#include "server/routes/page.h"

namespace silt {
namespace {

using Json = JsonValue;
using Clock = std::chrono::steady_clock;

// What stands for the pattern's {id}, or nothing if the path does not fit.
std::optional<std::string> match(std::string_view pattern, std::string_view path) {
  const size_t at = pattern.find("{id}");
  if (at == std::string_view::npos) return pattern == path ? std::optional(std::string()) : std::nullopt;
  const std::string_view after = pattern.substr(at + 4);
  if (path.size() <= at + after.size() || !path.starts_with(pattern.substr(0, at)) || !path.ends_with(after)) return {};
  return std::string(path.substr(at, path.size() - at - after.size()));
}

HttpResponse error_response(const HttpRequest& request, int status, std::string_view message,
                            std::string_view code = {}) {
  const Json body =
      request.path.starts_with("/api/") ? Json::object({{"error", message}}) : error_body(status, message, code);
  HttpResponse response{.status = status, .body = body.dump()};
  if (status == 401) response.headers["WWW-Authenticate"] = "Bearer";
  if (status == 503) response.headers["Retry-After"] = "1";
  return response;
}

HttpResponse preflight(const HttpRequest& request) {
  return {.headers = {{"Access-Control-Allow-Methods", "GET, POST, DELETE"},
                      {"Access-Control-Allow-Headers", request.header("access-control-request-headers")}}};
}

}  // namespace

Server::Server(ServerSettings settings, const Note& note)
    : settings_(std::move(settings)),
      note_(note),
      models_(settings_.models, settings_.model, metrics_, note),
      replies_(models_, metrics_, settings_.defaults, note),
      teaching_(models_) {}

std::vector<Server::Route> Server::make_routes() {
  using Request = const HttpRequest&;
  using Id = const std::string&;
  const auto generate = [this](Api* api) {
    return [this, api](Request request, Id) { return replies_.generate(*api, request); };
  };
  const auto as_ollama = [this](Api* api) {
    return [this, api](Request request, Id) { return replies_.generate_as_ollama(*api, request); };
  };
  const auto on_models = [this](HttpResponse (*route)(Models&, Request)) {
    return [this, route](Request request, Id) { return route(models_, request); };
  };
  const auto on_lesson = [this](HttpResponse (TeachingRoutes::*route)(Request, Id)) {
    return [this, route](Request request, Id id) { return (teaching(request).*route)(request, id); };
  };
  const auto fired = [this](Request request, Id) {
    teaching(request);  // it shows facts
    return report_fired(models_, replies_, request);
  };
  return {
      {"POST", "/v1/chat/completions", generate(read_chat_completion)},
      {"POST", "/v1/completions", generate(read_completion)},
      {"POST", "/v1/responses", generate(read_response)},
      {"GET", "/v1/responses/{id}", [this](Request request, Id id) { return replies_.find_response(request, id); }},
      {"DELETE", "/v1/responses/{id}",
       [this](Request request, Id id) { return replies_.delete_response(request, id); }},
      {"POST", "/v1/messages", generate(read_message)},
      {"POST", "/v1/messages/count_tokens",
       [this](Request request, Id) { return replies_.count_tokens(read_message, request); }},
      {"POST", "/v1/embeddings", on_models(create_embeddings)},
      {"POST", "/v1/rerank", on_models(rerank_documents)},
      {"POST", "/v1/tokenize", [this](Request request, Id) { return replies_.tokenize(request); }},
      {"POST", "/v1/detokenize", [this](Request request, Id) { return replies_.detokenize(request); }},
      {"GET", "/v1/props", on_models(report_properties)},
      {"GET", "/v1/models", on_models(list_models)},
      {"GET", "/v1/models/{id}", [this](Request request, Id id) { return find_model(models_, request, id); }},
      {"POST", "/api/chat", as_ollama(read_ollama_chat)},
      {"POST", "/api/generate", as_ollama(read_ollama_generate)},
      {"POST", "/api/embed", on_models(ollama_embed)},
      {"GET", "/api/tags", on_models(ollama_tags)},
      {"GET", "/api/ps", on_models(ollama_ps)},
      {"POST", "/api/show", on_models(ollama_show)},
      {"POST", "/api/pull", on_models(ollama_pull)},
      {"DELETE", "/api/delete", on_models(ollama_delete)},
      {"GET", "/api/version", [](Request, Id) { return ollama_version(); }},
      {"GET", "/health", [this](Request, Id) { return health(); }, false},
      {"GET", "/metrics", [this](Request, Id) { return report_metrics(); }, false},
      {"POST", "/v1/slide/learn", [this](Request request, Id) { return teaching(request).learn(request); }},
      {"GET", "/v1/slide/graph", [this](Request request, Id) { return teaching(request).graph(request); }},
      {"DELETE", "/v1/slide/fact/{id}",
       [this](Request request, Id id) { return teaching(request).forget(request, {id}); }},
      {"DELETE", "/v1/slide/facts", [this](Request request, Id) { return teaching(request).forget_listed(request); }},
      {"POST", "/v1/slide/facts/{id}/pin",
       [this](Request request, Id id) { return teaching(request).pin(request, id); }},
      {"POST", "/v1/slide/lessons", [this](Request request, Id) { return teaching(request).read_lesson(request); }},
      {"GET", "/v1/slide/lessons", [this](Request request, Id) { return teaching(request).list_lessons(request); }},
      {"POST", "/v1/slide/lessons/{id}/start", on_lesson(&TeachingRoutes::start_lesson)},
      {"POST", "/v1/slide/lessons/{id}/cancel", on_lesson(&TeachingRoutes::cancel_lesson)},
      {"GET", "/v1/slide/lessons/{id}", on_lesson(&TeachingRoutes::find_lesson)},
      {"DELETE", "/v1/slide/lessons/{id}", on_lesson(&TeachingRoutes::dismiss_lesson)},
      {"POST", "/v1/slide/carry", [this](Request request, Id) { return teaching(request).carry(request); }},
      {"POST", "/v1/slide/fired", fired},
      {"GET", "/page/session",
       [this](Request request, Id) { return describe_session(models_, settings_.access, request); }},
      {"POST", "/page/markdown", [](Request request, Id) { return parse_markdown(request); }},
  };
}

HttpResponse Server::health() {
  if (pool().is_closing()) throw HttpError(503, "the server is shutting down");
  return {.body = R"({"status":"ok"})"};
}

HttpResponse Server::report_metrics() {
  int64_t facts = 0;
  for (const ModelPool::Status& loaded : pool().loaded()) {
    if (auto* model = dynamic_cast<ChatModel*>(loaded.model.get())) {
      facts += std::ssize(*model->pockets().open("")->look());
    }
  }
  metrics_.facts = facts;
  return {.content_type = "text/plain; version=0.0.4", .body = metrics_.report()};
}

TeachingRoutes& Server::teaching(const HttpRequest& request) {
  if (request.rights.may_teach) return teaching_;
  throw HttpError(501, settings_.access.admits_guests && settings_.models.default_pocket
                           ? "teaching is off without the owner's key, which is in the address that the server printed"
                           : "teaching is off; start the server with --slide and a key");
}

HttpResponse Server::dispatch(HttpRequest& request, std::string_view& route_name) {
  settings_.access.check_site(request);
  if (request.method == "OPTIONS") return preflight(request);
  const std::string_view method = request.method == "HEAD" ? std::string_view("GET") : request.method;
  if (std::optional<HttpResponse> file = page_file(request.path); file && method == "GET") {
    route_name = "/";
    return std::move(*file);
  }
  std::string methods;
  for (const Route& route : routes_) {
    std::optional<std::string> id = match(route.path, request.path);
    if (!id) id = match(route.path, "/v1" + request.path);  // for clients whose base address lacks it
    if (!id) continue;
    route_name = route.path;
    if (route.needs_key) settings_.access.check_key(request);
    if (method == route.method) return route.respond(request, *id);
    methods.append(methods.empty() ? "" : " or ").append(route.method);
  }
  if (!methods.empty()) throw HttpError(405, text("{} takes {}", route_name, methods));
  throw HttpError(404, text("there is no route {}", printable(request.path)));
}

HttpResponse Server::respond(HttpRequest request) {
  const Clock::time_point start = Clock::now();
  std::string_view route = "other";  // a client's own path could hold anything
  HttpResponse response;
  try {
    response = dispatch(request, route);
  } catch (const HttpError& error) {
    response = error_response(request, error.status, error.what(), error.code);
  } catch (const PromptTooLong& error) {
    response = error_response(request, 400, error.what(), "context_length_exceeded");
  } catch (const Error& error) {
    response = error_response(request, 400, error.what());
  } catch (const std::exception& error) {
    response = error_response(request, 500, error.what());
  }
  response.headers["Cache-Control"] = "no-store";
  response.headers["X-Content-Type-Options"] = "nosniff";
  if (response.stream) response.headers["X-Accel-Buffering"] = "no";
  if (settings_.access.lists_origin(request.header("origin"))) {
    response.headers["Access-Control-Allow-Origin"] = request.header("origin");
  }
  response.on_sent = [this, start, route, method = request.method, status = response.status, remark = response.remark,
                      is_routine = response.is_routine, then = std::move(response.on_sent)] {
    if (then) then();
    metrics_.count_request(route, status);
    if (is_routine) return;
    const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
    note_(text("{} {} {} {:.3f}s{}", method, route, status, seconds, remark ? *remark : ""));
  };
  return response;
}

}  // namespace silt
