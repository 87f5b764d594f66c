#include "server/routes/ollama_models.h"

#include "base/hash.h"
#include "hub/hub.h"
#include "hub/short_names.h"
#include "learn/copies.h"
#include "server/routes/ollama.h"

namespace silt {
namespace {

using Json = JsonValue;
using WallClock = std::chrono::system_clock;

// Clients compare it with the release that brought a feature. This one has all that the routes here follow.
constexpr const char* ollama_release = "0.12.11";
constexpr KeepAlive longest_shown = std::chrono::hours(24 * 365 * 100);
constexpr auto min_between_lines = std::chrono::milliseconds(100);

// Older clients say "name".
Json read_model_body(const HttpRequest& request) {
  Json body = Json::parse(request.read_body(), "the body");
  Fields fields(body, "");
  const std::string name = fields.string("model").empty() ? fields.string("name") : fields.string("model");
  return body.set("model", name);
}

// Clients want SHA-256's length. It tells things apart, and is no checksum.
std::string digest_of(const std::string& identity) {
  return text("{:016x}{:016x}{:016x}{:016x}", hash(identity, 0), hash(identity, 1), hash(identity, 2),
              hash(identity, 3));
}

Json describe_details(const ModelCard& card) {
  const auto parameters = static_cast<double>(card.parameters);
  return Json::object(
      {{"parent_model", ""},
       {"format", card.format},
       {"family", card.architecture},
       {"families", Json::array({card.architecture})},
       {"parameter_size", parameters < 1e9 ? text("{:.2f}M", parameters / 1e6) : text("{:.1f}B", parameters / 1e9)},
       {"quantization_level", card.weight_type},
       {"context_length", card.context},
       {"embedding_length", card.width}});
}

Json describe_capabilities(const ModelCard& card) {
  if (card.kind != ModelCard::Kind::chat) {
    return Json::array({card.kind == ModelCard::Kind::embedding ? "embedding" : "reranking"});
  }
  Json capabilities = Json::array({"completion"});
  if (card.sees_images) capabilities.append("vision");
  if (card.chat_template) capabilities.append("tools");
  if (card.chat_template.value_or("").find("<think>") != std::string::npos) capabilities.append("thinking");
  return capabilities;
}

std::string modified_at(const ModelCard& card) { return rfc3339_time(WallClock::from_time_t(card.installed.modified)); }

Json describe_entry(const std::string& name, const ModelCard& card) {
  const InstalledModel& installed = card.installed;
  return Json::object({{"name", name},
                       {"model", name},
                       {"size", static_cast<int64_t>(installed.bytes)},
                       {"digest", digest_of(text("{} {} {}", name, installed.bytes, installed.modified))},
                       {"details", describe_details(card)}});
}

// One on each line, as in a Modelfile.
std::string describe_parameters(const ModelCard& card) {
  std::string lines;
  const Json parameters = Json::try_parse(card.installed.parameters).value_or(Json());
  for (const auto& [key, value] : parameters.members()) {
    for (const Json& each : value.is(Json::Kind::array) ? value.items() : std::vector<Json>(1, value)) {
      lines += text("{}{:30} {}", lines.empty() ? "" : "\n", key, each.dump());
    }
  }
  return lines;
}

void check_may_manage(const Models& models, const HttpRequest& request) {
  if (!request.rights.is_owner) throw HttpError(403, "only the server's owner may pull and delete models");
  if (models.serves_one()) throw HttpError(501, "this server has one model; start it without one to pull and delete");
}

// Ollama's clients put the hub's host before its names.
std::string name_to_pull(std::string name) {
  if (name.ends_with(":latest")) name.resize(name.rfind(':'));
  return expand_name(name).value_or(name);
}

// `report` returns whether the client is still there. A download that is cut off goes on with the next pull.
void pull_for_client(Models& models, const std::string& given, const std::function<bool(const Json&)>& report) {
  const auto tell = [&](const Json& line) {
    if (models.pool().is_closing()) throw HttpError(503, "the server is shutting down");
    if (!report(line)) throw HttpError(499, "the client closed the connection");
  };
  tell(Json::object({{"status", "pulling manifest"}}));
  const std::optional<InstalledModel> installed = find_installed(given);
  if (installed && installed->store == InstalledModel::Store::ollama) return;
  const std::string name = name_to_pull(given);
  if (!parse_hub_name(name)) {
    throw HttpError(404, text("silt pulls from Hugging Face, by names such as org/name or org/name:Q4_K_M, and '{}' is "
                              "none; what `ollama pull` has downloaded runs as it is",
                              printable(given)));
  }
  std::chrono::steady_clock::time_point told;
  pull_model(name, [&](std::string_view file, uint64_t done, uint64_t total) {
    if (done < total && std::chrono::steady_clock::now() - told < min_between_lines) return;
    told = std::chrono::steady_clock::now();
    tell(Json::object({{"status", text("pulling {}", file)},
                       {"digest", "sha256:" + digest_of(text("{} {}", name, file))},
                       {"total", static_cast<int64_t>(total)},
                       {"completed", static_cast<int64_t>(done)}}));
  });
}

}  // namespace

HttpResponse ollama_version() {
  return {.body = Json::object({{"version", ollama_release}, {"silt", SILT_VERSION}}).dump()};
}

HttpResponse ollama_tags(Models& models, const HttpRequest& request) {
  Json list = Json::array();
  for (const Offer& offer : models.list(request)) {
    list.append(describe_entry(offer.name, *offer.card)
                    .set("modified_at", modified_at(*offer.card))
                    .set("capabilities", describe_capabilities(*offer.card)));
  }
  return {.body = Json::object({{"models", std::move(list)}}).dump()};
}

HttpResponse ollama_ps(Models& models, const HttpRequest& /*request*/) {
  Json list = Json::array();
  for (const auto& [card, model, time_left] : models.pool().loaded()) {
    const LoadedModel::Footprint& footprint = model->footprint();
    const auto bytes = static_cast<int64_t>(footprint.bytes);
    const KeepAlive shown = time_left < KeepAlive::zero() ? longest_shown : std::min(time_left, longest_shown);
    list.append(
        describe_entry(card->installed.name, *card)
            .set("size", bytes)
            .set("size_vram", footprint.device == "cuda" || footprint.device == "metal" ? bytes : 0)
            .set("expires_at", rfc3339_time(WallClock::now() + std::chrono::duration_cast<WallClock::duration>(shown)))
            .set("context_length", footprint.context)
            .set("device", footprint.device));
  }
  return {.body = Json::object({{"models", std::move(list)}}).dump()};
}

HttpResponse ollama_show(Models& models, const HttpRequest& request) {
  const Offer offer = models.find(request, read_model_body(request));
  const ModelCard& card = *offer.card;
  const Json info = Json::object({{"general.architecture", card.architecture},
                                  {"general.basename", card.installed.name},
                                  {"general.parameter_count", card.parameters},
                                  {card.architecture + ".context_length", models.context_of(card)},
                                  {card.architecture + ".embedding_length", card.width}});
  return {.body = Json::object({{"modelfile", text("FROM {}\n", offer.name)},
                                {"parameters", describe_parameters(card)},
                                {"template", models.settings().chat_template.value_or(card.chat_template.value_or(""))},
                                {"system", card.installed.system},
                                {"details", describe_details(card)},
                                {"model_info", info},
                                {"capabilities", describe_capabilities(card)},
                                {"modified_at", modified_at(card)}})
                      .dump()};
}

HttpResponse ollama_pull(Models& models, const HttpRequest& request) {
  check_may_manage(models, request);
  const Json body = read_model_body(request);
  const std::string name(body["model"].string());
  const Json success = Json::object({{"status", "success"}});
  if (!Fields(body, "").flag("stream").value_or(true)) {
    pull_for_client(models, name, [&](const Json&) { return request.is_connected(); });
    return {.body = success.dump()};
  }
  return {.content_type = std::string(json_lines_type), .stream = [&models, name, success](const Send& send) {
            const auto report = [&](const Json& line) { return send(line.dump() + "\n"); };
            try {
              pull_for_client(models, name, report);
              report(success);
            } catch (const std::exception& error) {
              report(Json::object({{"error", error.what()}}));
            }
          }};
}

HttpResponse ollama_delete(Models& models, const HttpRequest& request) {
  check_may_manage(models, request);
  const std::string name(read_model_body(request)["model"].string());
  if (name.find('@') != std::string::npos) {
    fail("'{}' is a pocket, and only models are deleted here; `silt forget --all` empties it", printable(name));
  }
  const std::optional<InstalledModel> installed = find_installed(name);
  if (!installed) throw HttpError(404, text("model '{}' not found", printable(name)));
  secure_facts(installed->path);
  remove_installed(*installed);
  models.pool().unload(installed->name);
  return {.body = "{}"};
}

}  // namespace silt
