// Reads JPEG, PNG, WebP and GIF files. Their first bytes decide the format.
#pragma once

#include "image/image.h"

namespace silt {

inline constexpr size_t max_image_file_bytes = 200'000'000;

// As a viewer shows it: upright by its EXIF orientation, over white, in RGB. Of an animation, the first frame. A colour
// profile is ignored. Fails for a damaged file, and before it allocates anything for one over Image's limits.
Image decode_image(std::string_view file);

// As in "image/png". Fails for any other format.
std::string_view media_type_of(std::string_view file);

}  // namespace silt
