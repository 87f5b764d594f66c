#include "server/models/models.h"

#include <algorithm>

#include "pocket/names.h"
#include "text/characters.h"

namespace silt {
namespace {

constexpr KeepAlive for_ever{-1};

std::string name_in(const HttpRequest& request, const JsonValue& body) {
  const JsonValue& field = body["model"];
  if (!field.is_null() && !field.is(JsonValue::Kind::string)) {
    fail("'model' must be of type string, not {}", JsonValue::name_of(field.kind()));
  }
  const auto in_address = request.query.find("model");
  std::string name(field.string());
  if (name.empty() && in_address != request.query.end()) name = in_address->second;
  return name;
}

// Ollama's clients add it to a name that has no tag.
std::string without_latest(const std::string& name) {
  return name.ends_with(":latest") ? name.substr(0, name.rfind(':')) : name;
}

// A key's own pocket goes by the model's plain name.
Offer make_offer(std::shared_ptr<const ModelCard> card, const std::string& pocket, const Rights& rights) {
  std::string name = card->installed.name + (pocket == rights.own_pocket() ? "" : "@" + pocket);
  return {std::move(name), pocket, std::move(card)};
}

}  // namespace

Models::Models(ModelSettings settings, const std::optional<InstalledModel>& only, Metrics& metrics, const Note& note)
    : settings_(std::move(settings)),
      note_(note),
      only_(only ? catalog_.card(*only) : nullptr),
      pool_(settings_, metrics, note) {
  if (only_) pool_.acquire(only_, for_ever, [] { return true; });
}

// The reason can hold a path of the server's.
void Models::refuse(const HttpRequest& request, const std::string& what, const Error& reason) const {
  note_(text("{}: {}", what, reason.what()));
  throw HttpError(500, text("{}: {}", what, request.rights.is_owner ? reason.what() : "the server's log says why"));
}

std::shared_ptr<const ModelCard> Models::find_card(const HttpRequest& request, const std::string& name) {
  if (only_) return only_;
  if (name.empty()) fail("'model' is missing; this server has several, which GET /v1/models lists");
  const std::optional<InstalledModel> installed = find_installed(name);
  if (!installed) {
    throw HttpError(404, text("model '{}' not found; GET /v1/models lists those that are installed", printable(name)),
                    "model_not_found");
  }
  try {
    return catalog_.card(*installed);
  } catch (const Error& error) {
    refuse(request, text("{} cannot be run", installed->name), error);
  }
}

Offer Models::find(const HttpRequest& request, const JsonValue& body, Pocket pocket) {
  const Rights& rights = request.rights;
  const std::string given = without_latest(name_in(request, body));
  const bool is_alias = only_ && given == only_->installed.name;
  ModelAndPocket named = is_alias ? ModelAndPocket{given} : split_pocket_name(given);
  // A server with one model answers to any name, and other servers' names have an @ too. A lesson must not guess.
  const auto names_the_model = [&](const std::string& name) {
    return name.empty() || ascii_lower(without_latest(name)) == ascii_lower(without_latest(only_->installed.name));
  };
  const size_t at = given.find('@');
  const bool must_name_pocket = !is_alias && at != std::string::npos &&
                                (!only_ || pocket == Pocket::may_be_new || names_the_model(given.substr(0, at)));
  if (must_name_pocket && !named.pocket) fail("a pocket's name has {}", pocket_name_rule);
  const auto is_there = [&](const std::string& name) { return rights.is_bound_to(name) || is_known_pocket(name); };
  if (named.pocket && !must_name_pocket && !(rights.may_use(*named.pocket) && is_there(*named.pocket))) {
    named.pocket.reset();
  }
  if (named.pocket) {
    const std::string& name = *named.pocket;
    if (!rights.may_use(name)) throw HttpError(403, text("this key may not use the pocket '{}'", name));
    if (!settings_.default_pocket) fail("this server was started with --no-pocket");
    if (pocket == Pocket::existing && !is_there(name)) {
      throw HttpError(404, text("there is no pocket named '{}' yet; teaching it a fact makes it", name),
                      "model_not_found");
    }
  }
  return make_offer(find_card(request, named.model), named.pocket.value_or(rights.own_pocket()), rights);
}

KeepAlive Models::keep_alive(const JsonValue& body) const {
  if (only_) return for_ever;
  const JsonValue& given = body["keep_alive"];
  if (given.is_null()) return settings_.keep_alive;
  if (given.is(JsonValue::Kind::number)) return KeepAlive(given.number());
  if (const auto parsed = parse_keep_alive(given.string())) return *parsed;
  fail(R"('keep_alive' must be seconds or a duration such as "5m", not {})", printable(given.dump()));
}

int Models::context_of(const ModelCard& card) {
  for (const ModelPool::Status& status : pool_.loaded()) {
    if (status.card.get() == &card) return status.model->footprint().context;
  }
  return settings_.placement.context > 0 ? std::min(settings_.placement.context, card.context) : card.context;
}

std::shared_ptr<LoadedModel> Models::load(const HttpRequest& request, const JsonValue& body, const Offer& offer) {
  const KeepAlive time = keep_alive(body);
  try {
    return pool_.acquire(offer.card, time, request.is_connected);
  } catch (const HttpError&) {
    throw;
  } catch (const Error& error) {
    refuse(request, text("{} cannot be loaded", offer.card->installed.name), error);
  }
}

std::shared_ptr<LoadedModel> Models::acquire(const HttpRequest& request, const JsonValue& body) {
  return load(request, body, find(request, body));
}

ChatTarget Models::acquire_chat(const HttpRequest& request, const JsonValue& body, Pocket pocket) {
  const Offer offer = find(request, body, pocket);
  if (offer.card->kind != ModelCard::Kind::chat) fail("{} does not generate text", offer.card->installed.name);
  ChatTarget target{std::static_pointer_cast<ChatModel>(load(request, body, offer)), {}, offer.name, offer.pocket_name};
  try {
    target.pocket = target.model->pockets().open(settings_.default_pocket ? offer.pocket_name : "");
  } catch (const Error& error) {
    refuse(request, text("the pocket '{}' cannot be read", offer.pocket_name), error);
  }
  return target;
}

std::vector<Offer> Models::list(const HttpRequest& request) {
  const Rights& rights = request.rights;
  std::vector<Offer> offers;
  for (const InstalledModel& installed : only_ ? std::vector{only_->installed} : installed_models()) {
    try {
      const std::shared_ptr<const ModelCard> card = catalog_.card(installed);
      offers.push_back(make_offer(card, rights.own_pocket(), rights));
      if (card->kind != ModelCard::Kind::chat || !settings_.default_pocket) continue;
      for (const std::string& name : rights.is_owner ? catalog_.pocket_names(*card, settings_) : rights.pockets) {
        if (name != rights.own_pocket()) offers.push_back(make_offer(card, name, rights));
      }
    } catch (const Error&) {  // other programs keep their models in the same cache
      continue;
    }
  }
  return offers;
}

}  // namespace silt
