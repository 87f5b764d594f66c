// The routes that teach, list, pin and forget facts.
#pragma once

#include "learn/learner.h"
#include "server/models/models.h"

namespace silt {

// Safe to use from several threads. The server must use pockets.
class TeachingRoutes {
 public:
  explicit TeachingRoutes(Models& models) : models_(models) {}

  HttpResponse learn(const HttpRequest& request);
  HttpResponse graph(const HttpRequest& request);
  HttpResponse forget(const HttpRequest& request, std::vector<std::string> ids, const JsonValue& body = {});
  HttpResponse forget_listed(const HttpRequest& request);
  HttpResponse pin(const HttpRequest& request, const std::string& id);

 private:
  class Journal;
  using Work = std::function<void(Learner&, Journal&)>;

  ChatTarget find_target(const HttpRequest& request, const JsonValue& body = {});
  std::shared_ptr<Journal> enqueue(const ChatTarget& target, Work work, bool ends_with_client);
  static HttpResponse stream(const HttpRequest& request, const std::shared_ptr<Journal>& journal);
  static std::vector<Fact> find_facts(const ChatTarget& target, const std::vector<std::string>& ids);

  Models& models_;
};

}  // namespace silt
