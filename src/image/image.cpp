#include "image/image.h"

#include <xxhash.h>

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"

namespace silt {

ImageSize Image::checked_size(int64_t width, int64_t height) {
  if (width < 1 || height < 1) fail("the image has no pixels");
  if (std::max(width, height) > max_side || width * height > max_pixels) {
    fail("the image has {} by {} pixels, and the limit is {} million, with {} on a side; scale it down", width, height,
         max_pixels / 1'000'000, max_side);
  }
  return {static_cast<int>(width), static_cast<int>(height)};
}

Image::Image(ImageSize size, int channels)
    : size_(size), channels_(channels), values_(std::make_unique_for_overwrite<uint8_t[]>(bytes())) {}

Image Image::crop(int left, int top, ImageSize size) const {
  Image part(size, channels_);
  for (int y = 0; y < size.height; ++y) std::copy_n(at(left, top + y), part.row_bytes(), part.at(0, y));
  return part;
}

Digest digest_of(std::string_view bytes, uint64_t seed) {
  const XXH128_hash_t digest = XXH3_128bits_withSeed(bytes.data(), bytes.size(), seed);
  return {digest.low64, digest.high64};
}

Digest digest_of(const Image& image, uint64_t seed) {
  return digest_of({reinterpret_cast<const char*>(image.at(0, 0)), image.bytes()}, mix(seed, image.size().width));
}

}  // namespace silt
