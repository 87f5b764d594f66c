// The server: its routes, and the one place where errors become responses. docs/server.md is its manual.
#pragma once

#include "server/http/access.h"
#include "server/routes/replies.h"
#include "server/routes/teaching_routes.h"

namespace silt {

struct ServerSettings {
  std::optional<InstalledModel> model;  // without one, requests choose among those that are installed
  ModelSettings models;
  Access access;
  GenerationOptions defaults;
};

class Server {
 public:
  // `note` gets a line for each request, from any thread.
  Server(ServerSettings settings, const Note& note);

  // For the connections' threads.
  HttpResponse respond(HttpRequest request);

  ModelPool& pool() { return models_.pool(); }

 private:
  struct Route {
    std::string_view method;
    std::string_view path;  // {id} stands for any text
    std::function<HttpResponse(const HttpRequest&, const std::string& id)> respond;
    bool needs_key = true;
  };

  std::vector<Route> make_routes();
  HttpResponse dispatch(HttpRequest& request, std::string_view& route_name);
  HttpResponse health();
  HttpResponse report_metrics();
  TeachingRoutes& teaching(const HttpRequest& request);

  ServerSettings settings_;
  Note note_;
  Metrics metrics_;
  Models models_;
  Replies replies_;
  TeachingRoutes teaching_;
  std::vector<Route> routes_ = make_routes();
};

}  // namespace silt
