// A new file, written from start to end in bounded memory.
#pragma once

#include <functional>

#include "base/file.h"

namespace silt {

class OutputFile {
 public:
  // Fails if the path exists. `on_written` is told the size of each part that reaches the file.
  explicit OutputFile(const Path& path, std::function<void(size_t)> on_written = {});
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::span<const std::byte> bytes);
  void write(std::string_view bytes) { write(std::as_bytes(std::span(bytes))); }
  void write_zeros(size_t count);
  size_t size() const { return size_; }

  // Once this returns, the content survives a power cut. Without it, some may be missing.
  void finish();

 private:
  void flush();

  Path path_;
  std::function<void(size_t)> on_written_;
  int descriptor_;
  std::string buffer_;
  size_t size_ = 0;
};

// A number as it lies in memory, which is little-endian.
template <class Number>
std::string stored_bytes(Number value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

}  // namespace silt
