// For LD_PRELOAD. Call number FAIL_AT of write, fsync and renameat2 finds the disk full, or with FAIL_BY_KILL set, is
// the last thing that the process does.
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>

namespace {

bool fails(const char* name) {
  static long left = std::strtol(std::getenv("FAIL_AT"), nullptr, 10);
  if (left-- != 0) return false;
  std::fprintf(stderr, "injected into %s\n", name);
  if (std::getenv("FAIL_BY_KILL") != nullptr) std::raise(SIGKILL);
  errno = ENOSPC;
  return true;
}

}  // namespace

extern "C" {

ssize_t write(int file, const void* bytes, size_t count) {
  return fails("write") ? -1 : syscall(SYS_write, file, bytes, count);
}

int fsync(int file) { return fails("fsync") ? -1 : static_cast<int>(syscall(SYS_fsync, file)); }

int renameat2(int from_folder, const char* from, int to_folder, const char* to, unsigned flags) noexcept {
  return fails("rename") ? -1 : static_cast<int>(syscall(SYS_renameat2, from_folder, from, to_folder, to, flags));
}
}
