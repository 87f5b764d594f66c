// The hub's side: lists a repository and fetches its files. A build without downloads fails in both.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/file.h"
#include "hub/hub.h"

namespace silt {

struct RemoteFile {
  uint64_t size = 0;
  std::string checksum;  // SHA-256 of a large file, or Git's SHA-1 of a small one; empty if the hub withholds it
};

// Nothing in it can lead outside the cache.
struct HubRevision {
  std::string repository;
  std::string commit;
  std::map<std::string, RemoteFile> files;
};

// In hexadecimal. A build without downloads has no OpenSSL, and gives none.
std::optional<std::string> sha256_of(const Path& path);

// These wait out a busy server and broken connections, and say so through `progress`.
HubRevision fetch_main_revision(const std::string& repository, const DownloadProgress& progress);

// Nothing if the server sends only whole files.
std::optional<std::string> fetch_range(const HubRevision& revision, const std::string& name, uint64_t offset,
                                       uint64_t length, const DownloadProgress& progress);

// Continues `partial`, which need not exist, until it is the whole file with the right checksum.
void fetch_file(const HubRevision& revision, const std::string& name, const Path& partial,
                const DownloadProgress& progress);

}  // namespace silt
