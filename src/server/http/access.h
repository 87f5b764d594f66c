// Who may use the server. A web page that is open in the user's browser can reach loopback, so it is kept out too.
#pragma once

#include <vector>

#include "server/http/http.h"

namespace silt {

struct Access {
  std::vector<std::string> keys;     // with none, no key is asked for
  std::vector<std::string> hosts;    // further names by which the server may be addressed without a key
  std::vector<std::string> origins;  // other sites whose pages may call it

  // Both throw an HttpError.
  void check_site(const HttpRequest& request) const;
  int check_key(const HttpRequest& request) const;  // returns the value for HttpRequest::key

  bool lists_origin(const std::string& origin) const;
};

}  // namespace silt
