// PNG, through libpng.
#include <png.h>

#include <algorithm>

#include "image/decoders.h"

namespace silt {
namespace {

struct PngReader {
  png_structp state = png_create_read_struct(
      PNG_LIBPNG_VER_STRING, nullptr, [](png_structp, const char* message) { refuse_damaged("PNG", message); },
      [](png_structp, const char* /*warning*/) {});
  png_infop header = png_create_info_struct(state);

  PngReader() = default;
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&state, &header, nullptr); }
};

void read_png_bytes(png_structp state, png_bytep out, size_t count) {
  std::string_view& rest = *static_cast<std::string_view*>(png_get_io_ptr(state));
  if (count > rest.size()) refuse_damaged("PNG", "it ends early");
  std::ranges::copy(rest.substr(0, count), out);
  rest.remove_prefix(count);
}

}  // namespace

DecodedImage decode_png(std::string_view file) {
  const PngReader reader;
  const auto& [state, header] = reader;
  png_set_read_fn(state, &file, read_png_bytes);
  png_set_user_limits(state, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // Image has lower ones, and names them
  // Text and profiles are skipped, as they may inflate to any size.
  png_set_keep_unknown_chunks(state, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
  png_set_keep_unknown_chunks(state, PNG_HANDLE_CHUNK_AS_DEFAULT, reinterpret_cast<png_const_bytep>("eXIf"), 1);
  png_read_info(state, header);
  const ImageSize size = Image::checked_size(png_get_image_width(state, header), png_get_image_height(state, header));

  png_set_expand(state);
  png_set_strip_16(state);
  png_set_gray_to_rgb(state);
  const int passes = png_set_interlace_handling(state);
  png_read_update_info(state, header);
  DecodedImage decoded{Image(size, png_get_channels(state, header))};
  for (int pass = 0; pass < passes; ++pass) {
    for (int y = 0; y < size.height; ++y) png_read_row(state, decoded.pixels.at(0, y), nullptr);
  }
  png_read_end(state, header);

  png_uint_32 length = 0;
  png_bytep exif = nullptr;
  if (png_get_eXIf_1(state, header, &length, &exif) != 0) decoded.exif.assign(exif, exif + length);
  return decoded;
}

}  // namespace silt
