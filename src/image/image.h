// A picture in memory, with eight bits a channel.
#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace silt {

struct ImageSize {
  int width = 0;
  int height = 0;

  int64_t pixels() const { return int64_t{width} * height; }
  bool operator==(const ImageSize&) const = default;
};

class Image {
 public:
  static constexpr int max_side = 65'535;
  static constexpr int64_t max_pixels = 100'000'000;

  // Fails for an empty size, and for one over the limits.
  static ImageSize checked_size(int64_t width, int64_t height);

  // Uninitialised, so a row takes memory only once it is written. Three channels are RGB.
  explicit Image(ImageSize size, int channels = 3);

  ImageSize size() const { return size_; }
  int channels() const { return channels_; }
  size_t row_bytes() const { return static_cast<size_t>(size_.width) * channels_; }
  size_t bytes() const { return row_bytes() * size_.height; }
  uint8_t* at(int x, int y) { return &values_[y * row_bytes() + x * channels_]; }
  const uint8_t* at(int x, int y) const { return &values_[y * row_bytes() + x * channels_]; }

  Image crop(int left, int top, ImageSize size) const;

 private:
  ImageSize size_;
  int channels_;
  std::unique_ptr<uint8_t[]> values_;
};

// XXH3, 128 bits wide.
struct Digest {
  uint64_t low = 0;
  uint64_t high = 0;

  auto operator<=>(const Digest&) const = default;
};

Digest digest_of(std::string_view bytes, uint64_t seed);
Digest digest_of(const Image& image, uint64_t seed);

// A file that is known to decode. It stays compressed until its pixels are needed.
struct ImageFile {
  std::string bytes;
  ImageSize size;
  Digest digest;  // of the pixels
};

}  // namespace silt
