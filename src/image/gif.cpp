// GIF, through giflib. Its DGifSlurp() would decode every frame, so this reads the records up to the first.
#include <gif_lib.h>

#include <algorithm>
#include <array>
#include <span>

#include "image/decoders.h"

namespace silt {
namespace {

class GifReader {
 public:
  explicit GifReader(std::string_view file) : rest_(file) {
    int error = 0;
    gif_ = DGifOpen(&rest_, read, &error);
    if (gif_ == nullptr) refuse(error);
  }
  GifReader(const GifReader&) = delete;
  GifReader& operator=(const GifReader&) = delete;
  ~GifReader() { DGifCloseFile(gif_, nullptr); }

  Image first_frame() {
    find_frame();
    const GifImageDesc& frame = gif_->Image;
    const ImageSize size = Image::checked_size(std::max(gif_->SWidth, frame.Left + frame.Width),
                                               std::max(gif_->SHeight, frame.Top + frame.Height));
    const ColorMapObject* palette = frame.ColorMap != nullptr ? frame.ColorMap : gif_->SColorMap;
    if (palette == nullptr) refuse(D_GIF_ERR_NO_COLOR_MAP);
    const Image indices = read_indices(Image::checked_size(frame.Width, frame.Height), frame.Interlace);

    Image canvas(size);
    std::fill_n(canvas.at(0, 0), canvas.bytes(), 255);
    for (int y = 0; y < frame.Height; ++y) {
      for (int x = 0; x < frame.Width; ++x) {
        const int index = *indices.at(x, y);
        if (index == control_.TransparentColor) continue;
        const GifColorType colour = index < palette->ColorCount ? palette->Colors[index] : GifColorType{};
        std::ranges::copy(std::array{colour.Red, colour.Green, colour.Blue}, canvas.at(frame.Left + x, frame.Top + y));
      }
    }
    return canvas;
  }

 private:
  static int read(GifFileType* gif, GifByteType* out, int wanted) {
    std::string_view& rest = *static_cast<std::string_view*>(gif->UserData);
    const size_t count = rest.copy(reinterpret_cast<char*>(out), wanted);
    rest.remove_prefix(count);
    return static_cast<int>(count);
  }

  [[noreturn]] static void refuse(int error) {
    const char* cause = GifErrorString(error);
    refuse_damaged("GIF", cause != nullptr ? cause : "it cannot be read");
  }

  void check(int status) const {
    if (status == GIF_ERROR) refuse(gif_->Error);
  }

  void find_frame() {
    for (GifRecordType record = UNDEFINED_RECORD_TYPE;;) {
      check(DGifGetRecordType(gif_, &record));
      if (record == IMAGE_DESC_RECORD_TYPE) return check(DGifGetImageDesc(gif_));
      if (record != EXTENSION_RECORD_TYPE) refuse(D_GIF_ERR_NO_IMAG_DSCR);
      int kind = 0;
      GifByteType* block = nullptr;  // its length, and then its bytes
      check(DGifGetExtension(gif_, &kind, &block));
      if (kind == GRAPHICS_EXT_FUNC_CODE && block != nullptr) DGifExtensionToGCB(block[0], block + 1, &control_);
      while (block != nullptr) check(DGifGetExtensionNext(gif_, &block));
    }
  }

  Image read_indices(ImageSize size, bool is_interlaced) const {
    struct Pass {
      int first;
      int step;
    };
    constexpr std::array<Pass, 4> interlaced{{{0, 8}, {4, 8}, {2, 4}, {1, 2}}};
    constexpr std::array<Pass, 1> plain{{{0, 1}}};
    Image indices(size, 1);
    for (const auto [first, step] : is_interlaced ? std::span<const Pass>(interlaced) : plain) {
      for (int y = first; y < size.height; y += step) check(DGifGetLine(gif_, indices.at(0, y), size.width));
    }
    return indices;
  }

  std::string_view rest_;
  GifFileType* gif_;
  GraphicsControlBlock control_{.TransparentColor = NO_TRANSPARENT_COLOR};
};

}  // namespace

DecodedImage decode_gif(std::string_view file) { return {GifReader(file).first_frame()}; }

}  // namespace silt
