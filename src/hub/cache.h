// One repository in the Hugging Face cache, laid out and locked as huggingface_hub does it:
//   models--org--name/blobs/CHECKSUM, snapshots/COMMIT/FILE (a link to the blob), refs/main (holds COMMIT)
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/file.h"

namespace silt {

// HF_HOME, or its default.
Path hub_home();

// Commits and checksums that are passed in are hexadecimal, and file names satisfy stays_inside().
class RepositoryCache {
 public:
  explicit RepositoryCache(const std::string& repository);

  Path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

  // The main branch's first, then the others from newest to oldest.
  std::vector<Path> snapshots() const;

  bool has_blob(const std::string& checksum) const { return std::filesystem::exists(folder_ / "blobs" / checksum); }

  // Puts a file into a snapshot. If its blob is missing, `complete` must finish the partial file that it is given.
  void add(const std::string& commit, const std::string& file, const std::string& checksum,
           const std::function<void(const Path& partial)>& complete) const;

  void set_main(const std::string& commit) const;

  // Takes the chosen files out of every snapshot, with the blobs that nothing else links to. Returns the bytes freed.
  uint64_t remove(const std::function<bool(const std::string& file)>& is_chosen) const;

 private:
  Path folder_;
  Path locks_;
};

// As org/name. None if there is no cache.
std::vector<std::string> cached_repositories();

// The names of a snapshot's files whose blobs are there.
std::vector<std::string> files_in(const Path& snapshot);

}  // namespace silt
