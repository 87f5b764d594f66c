#include "server/routes/page.h"

#include <algorithm>
#include <set>

#include "render/markdown.h"
#include "server/routes/replies.h"

namespace silt {

extern const std::map<std::string_view, std::string_view> page_files;  // by name; see cmake/page.cmake

namespace {

// The page can load and call nothing but this server, run no inline script, and stand in no other site's frame.
constexpr const char* page_policy =
    "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'";

// The names of the chat models, each with those of its pockets but the key's own.
JsonValue list_choices(Models& models, const HttpRequest& request) {
  std::map<std::string, JsonValue> pockets;
  std::set<std::string> seeing;
  for (const Offer& offer : models.list(request)) {
    if (offer.card->kind != ModelCard::Kind::chat) continue;
    if (offer.card->sees_images) seeing.insert(offer.card->installed.name);
    JsonValue& names = pockets.try_emplace(offer.card->installed.name, JsonValue::array()).first->second;
    if (offer.pocket_name != request.rights.own_pocket()) names.append(offer.pocket_name);
  }
  std::set<std::string> loaded;
  for (const ModelPool::Status& status : models.pool().loaded()) loaded.insert(status.card->installed.name);
  JsonValue choices = JsonValue::array();
  for (const auto& [name, names] : pockets) {
    choices.append(JsonValue::object(
        {{"name", name}, {"loaded", loaded.contains(name)}, {"vision", seeing.contains(name)}, {"pockets", names}}));
  }
  return choices;
}

}  // namespace

std::optional<HttpResponse> page_file(std::string_view path) {
  constexpr std::string_view folder = "/page/";
  const bool is_start = path == "/" || path == "/slide";
  if (!is_start && (!path.starts_with(folder) || path.ends_with(".html"))) return {};
  const auto found = page_files.find(is_start ? "page.html" : path.substr(folder.size()));
  if (found == page_files.end()) return {};
  const std::string_view type = is_start ? "html" : path.ends_with(".css") ? "css" : "javascript";
  return HttpResponse{.content_type = text("text/{}; charset=utf-8", type),
                      .body = std::string(found->second),
                      .headers = {{"Content-Security-Policy", page_policy},
                                  {"Referrer-Policy", "no-referrer"},
                                  {"X-DNS-Prefetch-Control", "off"}},  // or a link in a reply would be looked up
                      .is_routine = !is_start};
}

HttpResponse describe_session(Models& models, const Access& access, const HttpRequest& request) {
  const Rights& rights = request.rights;
  const bool has_pockets = static_cast<bool>(models.settings().default_pocket);
  const JsonValue session =
      JsonValue::object({{"models", list_choices(models, request)},
                         {"own_pocket", rights.own_pocket()},
                         {"teaching", rights.may_teach},
                         {"makes_pockets", rights.may_teach && rights.is_owner},
                         {"has_printed_key", access.admits_guests && request.key > 0},
                         {"needs_printed_key", access.admits_guests && request.key == 0 && has_pockets}});
  return {.body = session.dump(), .is_routine = true};
}

HttpResponse parse_markdown(const HttpRequest& request) {
  const JsonValue json = read_json_body(request);
  JsonValue tree = render_markdown(Fields(json, "").required_string("text"));
  return {.body = JsonValue::object().set("tree", std::move(tree)).dump(), .is_routine = true};
}

}  // namespace silt
