#include "server/routes/image_reader.h"

#include "server/http/base64.h"

namespace silt {
namespace {

constexpr int max_failed_images = 16;  // each may have cost a whole decoding, and adds no tokens

std::string_view image_data_in(const JsonValue& given) {
  for (const JsonValue* place :
       {&given["image_url"]["url"], &given["image_url"], &given["source"]["data"], &given["image"], &given["data"]}) {
    if (place->is(JsonValue::Kind::string)) return place->string();
  }
  return given.string();
}

}  // namespace

SharedImage ImageReader::read(const JsonValue& given) {
  std::optional<std::string> bytes = from_base64(image_data_in(given));
  if (!bytes || bytes->empty()) {
    fail("it must be the file's data, in base64 or as a data: URL; this server fetches no address and opens no path");
  }
  if (failures_ == max_failed_images) fail("{} images before it could not be read", failures_);
  ++failures_;
  SharedImage image = processor_.read(std::move(*bytes), key_);
  --failures_;
  tokens_ += processor_.tokens_of(*image);
  if (tokens_ > int64_t{2} * processor_.context()) {
    // Agents shorten their history when they read these words.
    throw PromptTooLong(
        text("prompt is too long: at least {} tokens > {} maximum context length", tokens_, processor_.context()));
  }
  return image;
}

}  // namespace silt
