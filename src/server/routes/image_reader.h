// The images of one request. Only their data is taken: no address is fetched, and no path is opened.
#pragma once

#include "formats/json_value.h"
#include "generate/image_processor.h"

namespace silt {

class ImageReader {
 public:
  // `key` is HttpRequest::key.
  ImageReader(ImageProcessor& processor, int key) : processor_(processor), key_(key) {}

  bool can_see() const { return processor_.has_tower(); }

  // `given` is base64, a data URL, or a part of a message that holds one, in any API's spelling. Fails with the cause,
  // and with PromptTooLong once the images alone are far more than the context holds.
  SharedImage read(const JsonValue& given);

 private:
  ImageProcessor& processor_;
  int key_;
  int64_t tokens_ = 0;
  int failures_ = 0;
};

}  // namespace silt
