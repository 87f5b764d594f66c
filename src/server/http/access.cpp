#include "server/http/access.h"

#include <algorithm>

#include "text/characters.h"

namespace silt {
namespace {

// The time depends on the length of `given` alone.
bool is_same_key(std::string_view given, std::string_view key) {
  volatile size_t difference = given.size() ^ key.size();
  for (size_t at = 0; at < given.size(); ++at) {
    difference = difference | static_cast<uint8_t>(given[at] ^ key[at % key.size()]);
  }
  return difference == 0;
}

// Nobody on the internet can own such a name and point it at this machine.
bool is_private_name(std::string_view name) {
  const bool is_address = name.starts_with('[') || name.find_first_not_of("0123456789.") == std::string_view::npos;
  return is_address || name.find('.') == std::string_view::npos || name.ends_with(".localhost") ||
         name.ends_with(".internal");
}

// Of installed applications, made with Electron or Tauri or part of VS Code. No web page has such an origin.
bool is_desktop_origin(std::string_view origin) {
  const std::string_view scheme = origin.substr(0, origin.find("://"));
  return scheme == "app" || scheme == "tauri" || scheme == "vscode-file" || scheme == "vscode-webview" ||
         origin == "http://tauri.localhost" || origin == "https://tauri.localhost";
}

bool lists(const std::vector<std::string>& names, std::string_view name) {
  return std::ranges::any_of(names, [&](const std::string& each) { return ascii_lower(each) == name; });
}

}  // namespace

bool Rights::is_bound_to(const std::string& pocket) const { return std::ranges::count(pockets, pocket) > 0; }

bool Access::lists_origin(const std::string& origin) const {
  const std::string lower = ascii_lower(origin);
  return !lower.empty() && (is_desktop_origin(lower) || lists(origins, lower) || lists(origins, lower + "/"));
}

void Access::check_site(const HttpRequest& request) const {
  const std::string host = ascii_lower(request.header("host"));
  const std::string name = host.substr(0, host.rfind(':'));
  if (admits_guests && !is_private_name(name) && !lists(hosts, name)) {
    throw HttpError(403, text("the host name {} is not allowed; use --allow-host or a key", printable(name)));
  }
  const std::string origin = ascii_lower(request.header("origin"));
  if (!origin.empty() && origin != "http://" + host && origin != "https://" + host && !lists_origin(origin)) {
    throw HttpError(403, text("pages of {} may not use this server; see --allow-origin", printable(origin)));
  }
}

void Access::check_key(HttpRequest& request) const {
  const std::string authorization = request.header("authorization");
  const bool is_bearer = ascii_lower(authorization.substr(0, 7)) == "bearer ";
  const std::string_view bearer = is_bearer ? trim(std::string_view(authorization).substr(7)) : "";
  const std::string plain = request.header("x-api-key");
  for (int index = 0; index < std::ssize(keys); ++index) {
    const std::string& secret = keys[index].secret;
    if (int{is_same_key(bearer, secret)} + int{is_same_key(plain, secret)} > 0) request.key = index + 1;
  }
  if (request.key == 0 && !admits_guests) {
    throw HttpError(401, "the key is missing or wrong; send it as 'Authorization: Bearer KEY'", "invalid_api_key");
  }
  const bool is_proxied = request.headers.contains("forwarded") || request.headers.contains("x-forwarded-for") ||
                          request.headers.contains("x-real-ip");
  request.rights = request.key > 0 ? keys[request.key - 1].rights : Rights{.is_owner = is_local && !is_proxied};
}

}  // namespace silt
