// How a route gets the model and the pocket that a request names, and what the request's key may see of them.
//
// A request names them as MODEL or MODEL@POCKET, in its body's "model" or in ?model= of its address.
#pragma once

#include "server/http/http.h"
#include "server/models/catalog.h"
#include "server/models/chat_model.h"
#include "server/models/model_pool.h"

namespace silt {

// The model stays loaded for as long as a copy of this lives, so a stream or a job for the worker captures one.
struct ChatTarget {
  std::shared_ptr<ChatModel> model;
  std::shared_ptr<PocketWatch> pocket;  // never null; without a path under --no-pocket
  std::string name;                     // of both, as listed: MODEL or MODEL@POCKET
  std::string pocket_name;              // empty for the default one
};

// An entry in a client's list of models.
struct Offer {
  std::string name;  // MODEL or MODEL@POCKET
  std::string pocket_name;
  std::shared_ptr<const ModelCard> card;
};

// Safe to use from several threads. What cannot be had is an HttpError: 404 for an unknown name, 403 for another's
// pocket, 400 for the wrong kind of model.
class Models {
 public:
  enum class Pocket : uint8_t { existing, may_be_new };

  // With `only`, that model is loaded now, stays, and answers to any name.
  Models(ModelSettings settings, const std::optional<InstalledModel>& only, Metrics& metrics, const Note& note);

  // These load the model if need be, and heed the body's "keep_alive". The pointer keeps it loaded; cast it with
  // std::dynamic_pointer_cast.
  std::shared_ptr<LoadedModel> acquire(const HttpRequest& request, const JsonValue& body = {});
  ChatTarget acquire_chat(const HttpRequest& request, const JsonValue& body = {}, Pocket pocket = Pocket::existing);

  // These load nothing.
  Offer find(const HttpRequest& request, const JsonValue& body = {}, Pocket pocket = Pocket::existing);
  std::vector<Offer> list(const HttpRequest& request);
  int context_of(const ModelCard& card);  // as it is served
  KeepAlive keep_alive(const JsonValue& body) const;

  bool serves_one() const { return only_ != nullptr; }
  const ModelSettings& settings() const { return settings_; }
  ModelPool& pool() { return pool_; }

 private:
  std::shared_ptr<const ModelCard> find_card(const HttpRequest& request, const std::string& name);
  std::shared_ptr<LoadedModel> load(const HttpRequest& request, const JsonValue& body, const Offer& offer);
  [[noreturn]] void refuse(const HttpRequest& request, const std::string& what, const Error& reason) const;

  ModelSettings settings_;
  Note note_;
  Catalog catalog_;
  std::shared_ptr<const ModelCard> only_;
  ModelPool pool_;
};

}  // namespace silt
