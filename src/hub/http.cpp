#include "hub/http.h"

#include <curl/curl.h>

#include <array>
#include <charconv>
#include <exception>
#include <memory>

#include "base/error.h"
#include "base/system.h"

namespace silt {
namespace {

constexpr long connect_seconds = 20;
constexpr long stall_seconds = 120;
constexpr long max_redirects = 10;
constexpr long buffer_bytes = 1 << 19;
constexpr long partial_content = 206;
constexpr long too_many_requests = 429;

struct Receiver {
  const std::function<void(std::string_view)>& sink;
  CURL* ranged = nullptr;  // the transfer, if it asks for a range with an end, which libcurl does not check
  bool got_whole = false;
  std::exception_ptr error;  // must not cross libcurl's C frames

  static size_t receive(char* data, size_t /*one*/, size_t size, void* context) {
    auto& self = *static_cast<Receiver*>(context);
    if (self.ranged != nullptr) {
      long status = 0;
      curl_easy_getinfo(self.ranged, CURLINFO_RESPONSE_CODE, &status);
      self.got_whole = status != partial_content;
      if (self.got_whole) return CURL_WRITEFUNC_ERROR;
    }
    try {
      self.sink({data, size});
      return size;
    } catch (...) {
      self.error = std::current_exception();
      return CURL_WRITEFUNC_ERROR;
    }
  }
};

// libcurl reads the proxy variables itself, but leaves these to the program. Its own bundle is in the toolchain,
// which an installed silt does not have. The first bundle is that of macOS and Alpine; the last that exists counts.
void set_certificates(CURL* curl) {
  for (const char* bundle : {"/etc/ssl/cert.pem", "/etc/ssl/ca-bundle.pem", "/etc/pki/tls/certs/ca-bundle.crt",
                             "/etc/ssl/certs/ca-certificates.crt"}) {
    if (std::filesystem::exists(bundle)) curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
  }
  for (const char* name : {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"}) {
    if (const auto bundle = environment(name)) curl_easy_setopt(curl, CURLOPT_CAINFO, bundle->c_str());
  }
  if (const auto folder = environment("SSL_CERT_DIR")) curl_easy_setopt(curl, CURLOPT_CAPATH, folder->c_str());
}

void set_request(CURL* curl, const DownloadRequest& request) {
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, request.url.starts_with("http://") ? "http,https" : "https");
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, max_redirects);
  curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "silt");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, buffer_bytes);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, connect_seconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, stall_seconds);
  if (request.length > 0) {
    curl_easy_setopt(curl, CURLOPT_RANGE, text("{}-{}", request.offset, request.offset + request.length - 1).c_str());
  } else {
    curl_easy_setopt(curl, CURLOPT_RESUME_FROM_LARGE, static_cast<curl_off_t>(request.offset));
  }
  if (request.headers_only) curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
  if (request.without_proxy) curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
  if (!request.bearer_token.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, request.bearer_token.c_str());
  }
}

std::string next_page(CURL* curl) {
  curl_header* header = nullptr;
  if (curl_easy_header(curl, "Link", 0, CURLH_HEADER, -1, &header) != CURLHE_OK) return "";
  const std::string_view links = header->value;  // <URL>; rel="next", ...
  const size_t end = links.find(R"(>; rel="next")");
  if (end == std::string_view::npos) return "";
  const size_t begin = links.rfind('<', end) + 1;
  return std::string(links.substr(begin, end - begin));
}

std::string named_commit(CURL* curl) {
  curl_header* header = nullptr;
  for (int reply = 0; reply <= max_redirects; ++reply) {
    if (curl_easy_header(curl, "X-Repo-Commit", 0, CURLH_HEADER, reply, &header) == CURLHE_OK) return header->value;
  }
  return "";
}

// Retry-After holds seconds or a date. Without it the hub names the end of its window, as in RateLimit: "api";r=0;t=55
std::optional<int64_t> retry_seconds(CURL* curl, long status) {
  curl_header* header = nullptr;
  curl_off_t seconds = 0;
  if (curl_easy_header(curl, "Retry-After", 0, CURLH_HEADER, -1, &header) == CURLHE_OK) {
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &seconds);  // also 0 for a past date, or for nonsense
    if (seconds > 0 || std::string_view(header->value) == "0") return seconds;
  }
  if (status == too_many_requests && curl_easy_header(curl, "RateLimit", 0, CURLH_HEADER, -1, &header) == CURLHE_OK) {
    const std::string_view limit = header->value;
    if (const size_t at = limit.rfind("t="); at != std::string_view::npos) {
      std::from_chars(limit.data() + at + 2, limit.data() + limit.size(), seconds);
    }
  }
  return seconds > 0 ? std::optional<int64_t>(seconds) : std::nullopt;
}

}  // namespace

HttpResult http_get(const DownloadRequest& request, const std::function<void(std::string_view)>& sink) {
  Receiver receiver{sink};
  std::array<char, CURL_ERROR_SIZE> detail{};
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle(curl_easy_init(), curl_easy_cleanup);
  CURL* curl = handle.get();
  if (curl == nullptr) fail("libcurl did not start");
  set_certificates(curl);
  set_request(curl, request);
  if (request.length > 0) receiver.ranged = curl;
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &Receiver::receive);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &receiver);
  const CURLcode code = curl_easy_perform(curl);
  if (receiver.error) std::rethrow_exception(receiver.error);

  HttpResult result{.next_page = next_page(curl), .commit = named_commit(curl)};
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &result.status);
  if (code == CURLE_OK) return result;
  result.retry_seconds = retry_seconds(curl, result.status);
  result.problem = printable(detail.front() != '\0' ? detail.data() : curl_easy_strerror(code));
  result.outcome = code == CURLE_HTTP_RETURNED_ERROR                 ? HttpResult::Outcome::refused
                   : code == CURLE_RANGE_ERROR || receiver.got_whole ? HttpResult::Outcome::no_ranges
                                                                     : HttpResult::Outcome::broken;
  return result;
}

}  // namespace silt
