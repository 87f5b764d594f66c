#include "base/output_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>

namespace silt {
namespace {

constexpr size_t buffer_bytes = size_t{1} << 20;

}  // namespace

OutputFile::OutputFile(const Path& path, std::function<void(size_t)> on_written)
    : path_(path),
      on_written_(std::move(on_written)),
      descriptor_(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail_on("write", path_);
}

OutputFile::~OutputFile() { close(descriptor_); }

void OutputFile::write(std::span<const std::byte> bytes) {
  size_ += bytes.size();
  while (!bytes.empty()) {
    const size_t count = std::min(bytes.size(), buffer_bytes - buffer_.size());
    buffer_.append(reinterpret_cast<const char*>(bytes.data()), count);
    bytes = bytes.subspan(count);
    if (buffer_.size() == buffer_bytes) flush();
  }
}

void OutputFile::write_zeros(size_t count) {
  static constexpr std::array<std::byte, 4096> zeros{};
  for (; count > zeros.size(); count -= zeros.size()) write(zeros);
  write(std::span(zeros).first(count));
}

void OutputFile::finish() {
  flush();
  if (fsync(descriptor_) != 0) fail_on("write", path_);
}

void OutputFile::flush() {
  write_all(descriptor_, buffer_, path_);
  if (on_written_) on_written_(buffer_.size());
  buffer_.clear();
}

}  // namespace silt
