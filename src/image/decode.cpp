#include "image/decode.h"

#include <libexif/exif-data.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "image/decoders.h"

namespace silt {
namespace {

struct ImageFormat {
  size_t offset;
  std::string_view signature;
  std::string_view media_type;
  DecodedImage (*decode)(std::string_view file);
};

const ImageFormat& format_of(std::string_view file) {
  static constexpr std::array<ImageFormat, 4> formats{{{0, "\xFF\xD8\xFF", "image/jpeg", decode_jpeg},
                                                       {0, "\x89PNG", "image/png", decode_png},
                                                       {8, "WEBP", "image/webp", decode_webp},
                                                       {0, "GIF8", "image/gif", decode_gif}}};
  for (const ImageFormat& format : formats) {
    if (file.substr(std::min(format.offset, file.size())).starts_with(format.signature)) return format;
  }
  fail("it is not a JPEG, PNG, WebP or GIF image; save it as one of those");
}

Image over_white(const Image& image) {
  Image opaque(image.size());
  const uint8_t* from = image.at(0, 0);
  for (uint8_t *to = opaque.at(0, 0), *end = to + opaque.bytes(); to < end; to += 3, from += 4) {
    for (int channel = 0; channel < 3; ++channel) to[channel] = 255 - ((255 - from[channel]) * from[3] + 127) / 255;
  }
  return opaque;
}

// From 1, which is upright, to 8. Tags that cannot be read do not spoil the pixels.
int orientation_in(std::string exif) {
  if (exif.empty()) return 1;
  if (!exif.starts_with(exif_signature)) exif.insert(0, exif_signature);
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(exif.data()), exif.size()), exif_data_unref);
  const ExifEntry* entry = data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  const int orientation = exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
  return orientation >= 1 && orientation <= 8 ? orientation : 1;
}

Image upright(const Image& stored, int orientation) {
  const bool transposes = orientation > 4;
  const bool mirrors = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool flips = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const auto [width, height] = stored.size();
  Image shown(transposes ? ImageSize{height, width} : stored.size());
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x) {
      const uint8_t* pixel = stored.at(mirrors ? width - 1 - x : x, flips ? height - 1 - y : y);
      std::copy_n(pixel, 3, transposes ? shown.at(y, x) : shown.at(x, y));
    }
  }
  return shown;
}

}  // namespace

void refuse_damaged(std::string_view format, std::string_view cause) {
  fail("the {} image is damaged: {}", format, printable(cause));
}

std::string_view media_type_of(std::string_view file) { return format_of(file).media_type; }

Image decode_image(std::string_view file) {
  auto [image, exif] = format_of(file).decode(file);
  if (image.channels() == 4) image = over_white(image);
  if (const int orientation = orientation_in(std::move(exif)); orientation != 1) image = upright(image, orientation);
  return std::move(image);
}

}  // namespace silt
