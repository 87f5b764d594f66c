// Takes the place of remote.cpp when SILT_DOWNLOADS is off.
#include "base/error.h"
#include "hub/http.h"
#include "hub/remote.h"

namespace silt {

HttpResult http_get(const DownloadRequest& request, const std::function<void(std::string_view)>& /*sink*/) {
  fail("cannot ask {}: this build has no HTTP client; build with SILT_DOWNLOADS", request.url);
}

std::optional<std::string> sha256_of(const Path& /*path*/) { return std::nullopt; }

HubRevision fetch_main_revision(const std::string& repository, const DownloadProgress& /*progress*/) {
  fail("cannot download {}: this build has no downloads; fetch it with another program, or build with SILT_DOWNLOADS",
       repository);
}

std::optional<std::string> fetch_range(const HubRevision& /*revision*/, const std::string& /*name*/,
                                       uint64_t /*offset*/, uint64_t /*length*/, const DownloadProgress& /*progress*/) {
  return std::nullopt;
}

void fetch_file(const HubRevision& revision, const std::string& /*name*/, const Path& /*partial*/,
                const DownloadProgress& /*progress*/) {
  fetch_main_revision(revision.repository, {});
}

}  // namespace silt
