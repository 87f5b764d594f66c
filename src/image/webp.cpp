// WebP, through libwebp. Its decoder of animations takes still images too.
#include <webp/demux.h>

#include <algorithm>

#include "image/decoders.h"

namespace silt {

DecodedImage decode_webp(std::string_view file) {
  const WebPData data{reinterpret_cast<const uint8_t*>(file.data()), file.size()};
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> chunks(WebPDemux(&data), WebPDemuxDelete);
  if (!chunks) refuse_damaged("WebP", "its chunks are cut off or malformed");
  const ImageSize size = Image::checked_size(WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_WIDTH),
                                             WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_HEIGHT));

  const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> decoder(WebPAnimDecoderNew(&data, nullptr),
                                                                                   WebPAnimDecoderDelete);
  uint8_t* canvas = nullptr;
  int time = 0;
  if (!decoder || WebPAnimDecoderGetNext(decoder.get(), &canvas, &time) == 0) {
    refuse_damaged("WebP", "its first frame cannot be decoded");
  }
  DecodedImage decoded{Image(size, 4)};
  std::copy_n(canvas, decoded.pixels.bytes(), decoded.pixels.at(0, 0));

  if (WebPChunkIterator exif; WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &exif) != 0) {
    decoded.exif.assign(exif.chunk.bytes, exif.chunk.bytes + exif.chunk.size);
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return decoded;
}

}  // namespace silt
