// Decodes a file, and resizes it.
#include "base/error.h"
#include "image/decode.h"
#include "image/resize.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    const silt::Image image = silt::decode_image({reinterpret_cast<const char*>(data), size});
    if (image.size().pixels() < 100'000) silt::resize(image, {37, 23}, silt::Filter::lanczos);
  } catch (const silt::Error&) {
    return 0;
  }
  return 0;
}
