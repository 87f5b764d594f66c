#include "base/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <system_error>

#include "base/error.h"

namespace silt {
namespace {

struct Descriptor {
  int number;
  explicit Descriptor(int opened) : number(opened) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number >= 0) close(number);
  }
};

Path make_folder_of(const Path& path) {
  Path folder = std::filesystem::absolute(path).parent_path();
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail("cannot make the folder {}: {}", folder.string(), error.message());
  return folder;
}

}  // namespace

void fail_on(std::string_view action, const Path& path) {
  const std::string reason = std::generic_category().message(errno);
  fail("cannot {} {}: {}", action, path.string(), reason);
}

void write_all(int descriptor, std::string_view bytes, const Path& path) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count < 0) fail_on("write", path);
    bytes.remove_prefix(static_cast<size_t>(count));
  }
}

bool sync_folder(const Path& folder) {
  const Descriptor directory(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  return directory.number >= 0 && fsync(directory.number) == 0;
}

MappedFile::MappedFile(const Path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (file.number < 0 || fstat(file.number, &status) != 0) fail_on("open", path);
  if (!S_ISREG(status.st_mode)) fail("{} is not a regular file", path.string());
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return;
  void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.number, 0);
  if (address == MAP_FAILED) fail_on("map", path);
  bytes_ = {static_cast<const std::byte*>(address), size};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void MappedFile::evict(std::span<const std::byte> part) const {
  const size_t into_page = static_cast<size_t>(part.data() - bytes_.data()) % static_cast<size_t>(getpagesize());
  madvise(const_cast<std::byte*>(part.data() - into_page), part.size() + into_page, MADV_DONTNEED);
}

std::string read_file(const Path& path, size_t limit) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.number < 0) fail_on("open", path);
  std::string content;
  std::string part(size_t{1} << 16, '\0');
  while (const ssize_t count = read(file.number, part.data(), part.size())) {
    if (count < 0) fail_on("read", path);
    content.append(part, 0, static_cast<size_t>(count));
    if (content.size() > limit) {
      fail("{} is larger than the limit of {}", path.string(), human_bytes(static_cast<double>(limit)));
    }
  }
  return content;
}

void replace_file(const Path& path, std::string_view content) {
  const Path folder = make_folder_of(path);
  std::string temporary = path.string() + ".part-XXXXXX";
  const Descriptor file(mkstemp(temporary.data()));
  if (file.number < 0) fail_on("write", path);
  try {
    write_all(file.number, content, path);
    if (fsync(file.number) != 0 || rename(temporary.c_str(), path.c_str()) != 0) fail_on("write", path);
  } catch (const Error&) {
    unlink(temporary.c_str());
    throw;
  }
  sync_folder(folder);
}

void remove_unfinished_copies(const Path& path) {
  const std::string prefix = path.filename().string() + ".part-";
  for (const auto& entry : std::filesystem::directory_iterator(make_folder_of(path))) {
    if (entry.path().filename().string().starts_with(prefix)) std::filesystem::remove(entry);
  }
}

bool stays_inside(std::string_view name) {
  if (name.empty() || name.front() == '/' || name.find('\0') != std::string_view::npos) return false;
  return std::ranges::none_of(Path(name), [](const Path& part) { return part == ".." || part == "." || part.empty(); });
}

FileLock::FileLock(const Path& path, Mode mode) {
  make_folder_of(path);
  descriptor_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail_on("lock", path);
  held_ = flock(descriptor_, mode == Mode::wait ? LOCK_EX : LOCK_EX | LOCK_NB) == 0;
}

FileLock::~FileLock() { close(descriptor_); }

}  // namespace silt
