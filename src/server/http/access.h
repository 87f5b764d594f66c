// Who may use the server. A web page that is open in the user's browser can reach loopback, so it is kept out too.
#pragma once

#include <vector>

#include "server/http/http.h"

namespace silt {

struct Access {
  struct Key {
    std::string secret;
    Rights rights;
  };

  std::vector<Key> keys;
  bool admits_guests = false;        // requests without a key; they cannot teach
  bool is_local = false;             // only this machine can connect, so a guest counts as the owner
  std::vector<std::string> hosts;    // further names by which guests may address the server
  std::vector<std::string> origins;  // other sites whose pages may call it

  // Both throw an HttpError.
  void check_site(const HttpRequest& request) const;
  void check_key(HttpRequest& request) const;  // sets its key and its rights

  bool lists_origin(const std::string& origin) const;
};

}  // namespace silt
