// The server: its routes, and the one place where errors become responses. docs/server.md is its manual.
#pragma once

#include "server/http/access.h"
#include "server/routes/replies.h"
#include "server/routes/teaching_routes.h"

namespace silt {

struct ServerSettings {
  std::string model;  // its name for clients
  Access access;
  Capacities capacities;
  GenerationOptions defaults;
  std::optional<Path> pocket;
  bool teaching = false;  // needs the pocket
  int threads = 0;        // for lessons
};

class Server {
 public:
  // `note` gets a line for each request, from any thread.
  Server(Assistant& assistant, ServerSettings settings, const Note& note);

  // For the connections' threads.
  HttpResponse respond(HttpRequest request);

  Worker& worker() { return worker_; }

 private:
  struct Route {
    std::string_view method;
    std::string_view path;  // {id} stands for any text
    std::function<HttpResponse(const HttpRequest&, const std::string& id)> respond;
    bool needs_key = true;
  };

  std::vector<Route> make_routes();
  HttpResponse dispatch(HttpRequest& request, std::string_view& route_name);
  HttpResponse health() const;
  JsonValue describe_model() const;
  TeachingRoutes& teaching();

  Assistant& assistant_;
  ServerSettings settings_;
  Note note_;
  Metrics metrics_;
  PocketWatch pocket_;
  Worker worker_;
  Replies replies_;
  TeachingRoutes teaching_;
  std::vector<Route> routes_ = make_routes();
  int64_t started_ = std::time(nullptr);
};

}  // namespace silt
