// The formats' libraries, behind one signature. Their error callbacks throw.
#pragma once

#include "image/image.h"

namespace silt {

struct DecodedImage {
  Image pixels;      // RGB or RGBA, as stored
  std::string exif;  // empty if there is none
};

DecodedImage decode_jpeg(std::string_view file);
DecodedImage decode_png(std::string_view file);
DecodedImage decode_webp(std::string_view file);
DecodedImage decode_gif(std::string_view file);

inline constexpr std::string_view exif_signature{"Exif\0\0", 6};

[[noreturn]] void refuse_damaged(std::string_view format, std::string_view cause);

}  // namespace silt
