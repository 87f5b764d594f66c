// The routes that teach, list, pin and forget facts.
#pragma once

#include "learn/learner.h"
#include "server/http/http.h"
#include "server/worker/worker.h"

namespace silt {

// Safe to use from several threads. The pocket must have a path.
class TeachingRoutes {
 public:
  TeachingRoutes(Assistant& assistant, Worker& worker, PocketWatch& pocket, std::string model, int threads)
      : assistant_(assistant), worker_(worker), pocket_(pocket), model_(std::move(model)), threads_(threads) {}

  HttpResponse learn(const HttpRequest& request);
  HttpResponse graph();
  HttpResponse forget(const HttpRequest& request, std::vector<std::string> ids);
  HttpResponse forget_listed(const HttpRequest& request);
  HttpResponse pin(const HttpRequest& request, const std::string& id);

 private:
  class Journal;
  using Work = std::function<void(Learner&, Journal&)>;

  std::shared_ptr<Journal> enqueue(Work work, bool ends_with_client);
  static HttpResponse stream(const HttpRequest& request, const std::shared_ptr<Journal>& journal);
  std::vector<Fact> find_facts(const std::vector<std::string>& ids);

  Assistant& assistant_;
  Worker& worker_;
  PocketWatch& pocket_;
  std::string model_;
  int threads_;
};

}  // namespace silt
