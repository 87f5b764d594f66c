// Resampling by separable convolution, in fixed point. It equals Pillow's bit for bit, on whose output the models were
// trained.
#pragma once

#include "image/image.h"

namespace silt {

enum class Filter : uint8_t { bicubic, lanczos };

// Of an RGB image.
Image resize(const Image& image, ImageSize size, Filter filter, int threads = 1);

}  // namespace silt
