// Files: mapped for reading, replaced atomically, locked against other processes.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace silt {

using Path = std::filesystem::path;

// A whole regular file, mapped read-only.
class MappedFile {
 public:
  explicit MappedFile(const Path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return bytes_; }

  // Takes a part of the mapping out of this process's resident memory. It can still be read.
  void evict(std::span<const std::byte> part) const;

 private:
  std::span<const std::byte> bytes_;
};

// Fails for a file of more than `limit` bytes.
std::string read_file(const Path& path, size_t limit);

// After a crash at any moment the path holds the old content or the new, whole. Makes missing folders.
void replace_file(const Path& path, std::string_view content);

// Removes what killed calls of replace_file() left beside the path. No other call may be running.
void remove_unfinished_copies(const Path& path);

// After a failed system call: "cannot ACTION PATH", and the reason that errno gives.
[[noreturn]] void fail_on(std::string_view action, const Path& path);

// `path` is for the message.
void write_all(int descriptor, std::string_view bytes, const Path& path);

// Returns whether the names in it will survive a power cut.
bool sync_folder(const Path& folder);

// Whether a name from a file or a server, appended to a folder, names something inside that folder.
bool stays_inside(std::string_view name);

// An exclusive advisory lock on a file, which is made if it is missing. It ends with the object or the process.
class FileLock {
 public:
  enum class Mode { wait, try_once };

  FileLock(const Path& path, Mode mode);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

  bool held() const { return held_; }

 private:
  int descriptor_;
  bool held_;
};

}  // namespace silt
