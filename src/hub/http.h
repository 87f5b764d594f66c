// One HTTP request, with the usual proxy and certificate variables.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace silt {

struct DownloadRequest {
  std::string url;
  std::string bearer_token;  // never follows a redirect to another host, port or scheme
  uint64_t offset = 0;       // asks for the body from this byte on
  uint64_t length = 0;       // or for only so many of them
  bool headers_only = false;
  bool without_proxy = false;
};

struct HttpResult {
  enum class Outcome : uint8_t {
    done,
    refused,    // with a status of 400 or more
    no_ranges,  // the server cannot send a part of the body
    broken,     // the connection failed or ended early
  };

  Outcome outcome = Outcome::done;
  long status = 0;
  std::string problem;                   // in words, unless it is done
  std::string next_page;                 // the URL in a Link header with rel="next"
  std::string commit;                    // the X-Repo-Commit header of the reply, or of a redirect before it
  std::optional<int64_t> retry_seconds;  // how long the server asks to be left alone
};

// Passes the body of a successful reply to `sink`, which may throw to end the transfer.
HttpResult http_get(const DownloadRequest& request, const std::function<void(std::string_view)>& sink);

}  // namespace silt
