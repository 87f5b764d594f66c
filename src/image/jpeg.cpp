// JPEG, through libjpeg-turbo.
#include <cstdio>
// libjpeg's headers need FILE, and this order.
#include <jpeglib.h>
// Its messages' numbers.
#include <jerror.h>

#include <array>
#include <vector>

#include "image/decoders.h"

namespace silt {
namespace {

constexpr int max_progressive_scans = 100;  // encoders write about 10, and each costs a pass over the image

[[noreturn]] void on_jpeg_error(j_common_ptr state) {
  std::array<char, JMSG_LENGTH_MAX> message{};
  state->err->format_message(state, message.data());
  refuse_damaged("JPEG", message.data());
}

// After these warnings libjpeg would make up the rest of the picture. Others, such as stray bytes, do no harm.
void on_jpeg_message(j_common_ptr state, int /*level*/) {
  const int code = state->err->msg_code;
  if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC) {
    on_jpeg_error(state);
  }
}

void on_jpeg_progress(j_common_ptr state) {
  if (reinterpret_cast<j_decompress_ptr>(state)->input_scan_number > max_progressive_scans) {
    refuse_damaged("JPEG", "it has too many scans");
  }
}

std::string exif_of(const jpeg_decompress_struct& state) {
  for (const jpeg_marker_struct* marker = state.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view content(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (content.starts_with(exif_signature)) return std::string(content);
  }
  return {};
}

// Files follow Photoshop, which stores each ink inverted.
void cmyk_to_rgb(const uint8_t* from, int pixels, uint8_t* to) {
  for (; pixels > 0; --pixels, from += 4, to += 3) {
    for (int channel = 0; channel < 3; ++channel) to[channel] = (from[channel] * from[3] + 127) / 255;
  }
}

}  // namespace

DecodedImage decode_jpeg(std::string_view file) {
  jpeg_error_mgr errors{};
  jpeg_progress_mgr progress{.progress_monitor = on_jpeg_progress};
  jpeg_decompress_struct state{.err = jpeg_std_error(&errors)};
  errors.error_exit = on_jpeg_error;
  errors.emit_message = on_jpeg_message;
  jpeg_create_decompress(&state);
  const std::unique_ptr<jpeg_decompress_struct, decltype(&jpeg_destroy_decompress)> owner(&state,
                                                                                          jpeg_destroy_decompress);
  state.progress = &progress;
  jpeg_mem_src(&state, reinterpret_cast<const unsigned char*>(file.data()), file.size());
  jpeg_save_markers(&state, JPEG_APP0 + 1, 0xFFFF);
  jpeg_read_header(&state, TRUE);

  DecodedImage decoded{Image(Image::checked_size(state.image_width, state.image_height)), exif_of(state)};
  const auto [width, height] = decoded.pixels.size();
  const bool is_cmyk = state.out_color_space == JCS_CMYK;
  if (!is_cmyk) state.out_color_space = JCS_RGB;
  jpeg_start_decompress(&state);
  std::vector<uint8_t> inks(4 * static_cast<size_t>(width));
  for (int y = 0; y < height; ++y) {
    uint8_t* row = is_cmyk ? inks.data() : decoded.pixels.at(0, y);
    jpeg_read_scanlines(&state, &row, 1);
    if (is_cmyk) cmyk_to_rgb(row, width, decoded.pixels.at(0, y));
  }
  return decoded;
}

}  // namespace silt
