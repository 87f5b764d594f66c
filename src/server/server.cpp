#include "server/server.h"

#include "server/routes/model_routes.h"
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

HttpResponse error_response(int status, std::string_view message, std::string_view code = {}) {
  HttpResponse response{.status = status, .body = error_body(status, message, code).dump()};
  if (status == 401) response.headers["WWW-Authenticate"] = "Bearer";
  if (status == 503) response.headers["Retry-After"] = "1";
  return response;
}

HttpResponse preflight(const HttpRequest& request) {
  return {.headers = {{"Access-Control-Allow-Methods", "GET, POST, DELETE"},
                      {"Access-Control-Allow-Headers", request.header("access-control-request-headers")}}};
}

}  // namespace

Server::Server(Assistant& assistant, ServerSettings settings, const Note& note)
    : assistant_(assistant),
      settings_(std::move(settings)),
      note_(note),
      pocket_(assistant.engine(), settings_.pocket, note),
      worker_(assistant.engine(), settings_.capacities, pocket_, metrics_, note),
      replies_(assistant, worker_, metrics_, settings_.model, settings_.defaults, note),
      teaching_(assistant, worker_, pocket_, settings_.model, settings_.threads) {}

std::vector<Server::Route> Server::make_routes() {
  using Request = const HttpRequest&;
  using Id = const std::string&;
  const auto generate = [this](Api* api) {
    return [this, api](Request request, Id) {
      pocket_.look();
      return replies_.generate(*api, request);
    };
  };
  const auto list_models = [this](Request, Id) {
    return HttpResponse{
        .body =
            Json::object({{"object", "list"}, {"data", Json::array({describe_model()})}, {"has_more", false}}).dump()};
  };
  const auto report_metrics = [this](Request, Id) {
    metrics_.facts = std::ssize(*pocket_.look());
    return HttpResponse{.content_type = "text/plain; version=0.0.4", .body = metrics_.report()};
  };
  const auto report_properties = [this](Request, Id) {
    return HttpResponse{.body = describe_properties(assistant_, settings_.model, settings_.capacities.slots).dump()};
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
      {"POST", "/v1/tokenize", [this](Request request, Id) { return replies_.tokenize(request); }},
      {"POST", "/v1/detokenize", [this](Request request, Id) { return replies_.detokenize(request); }},
      {"GET", "/v1/props", report_properties},
      {"GET", "/v1/models", list_models},
      {"GET", "/v1/models/{id}", [this](Request, Id) { return HttpResponse{.body = describe_model().dump()}; }},
      {"GET", "/health", [this](Request, Id) { return health(); }, false},
      {"GET", "/metrics", report_metrics, false},
      {"POST", "/v1/slide/learn", [this](Request request, Id) { return teaching().learn(request); }},
      {"GET", "/v1/slide/graph", [this](Request, Id) { return teaching().graph(); }},
      {"DELETE", "/v1/slide/fact/{id}", [this](Request request, Id id) { return teaching().forget(request, {id}); }},
      {"DELETE", "/v1/slide/facts", [this](Request request, Id) { return teaching().forget_listed(request); }},
      {"POST", "/v1/slide/facts/{id}/pin", [this](Request request, Id id) { return teaching().pin(request, id); }},
  };
}

HttpResponse Server::health() const {
  if (worker_.is_closing()) throw HttpError(503, "the server is shutting down");
  return {.body = R"({"status":"ok"})"};
}

// With the fields of both APIs, and the context's length as vLLM names it.
Json Server::describe_model() const {
  return Json::object({{"id", settings_.model},
                       {"object", "model"},
                       {"created", started_},
                       {"owned_by", "silt"},
                       {"type", "model"},
                       {"display_name", settings_.model},
                       {"max_model_len", assistant_.engine().context()},
                       {"device", assistant_.engine().backend().name()},
                       {"teaching", settings_.teaching}});
}

TeachingRoutes& Server::teaching() {
  if (!settings_.teaching) throw HttpError(501, "teaching is off; start the server with --slide and a key");
  return teaching_;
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
    if (route.needs_key) request.key = settings_.access.check_key(request);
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
    response = error_response(error.status, error.what(), error.code);
  } catch (const PromptTooLong& error) {
    response = error_response(400, error.what(), "context_length_exceeded");
  } catch (const Error& error) {
    response = error_response(400, error.what());
  } catch (const std::exception& error) {
    response = error_response(500, error.what());
  }
  response.headers["Cache-Control"] = "no-store";
  response.headers["X-Content-Type-Options"] = "nosniff";
  if (response.stream) response.headers["X-Accel-Buffering"] = "no";
  if (settings_.access.lists_origin(request.header("origin"))) {
    response.headers["Access-Control-Allow-Origin"] = request.header("origin");
  }
  response.on_sent = [this, start, route, method = request.method, status = response.status, remark = response.remark,
                      then = std::move(response.on_sent)] {
    if (then) then();
    metrics_.count_request(route, status);
    const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
    note_(text("{} {} {} {:.3f}s{}", method, route, status, seconds, remark ? *remark : ""));
  };
  return response;
}

}  // namespace silt
