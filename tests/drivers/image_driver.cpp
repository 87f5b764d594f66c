// image_driver FILE [bicubic|lanczos WIDTH HEIGHT]: prints the file's pixels, resized if asked, as a PPM image.
#include <iostream>

#include "base/file.h"
#include "image/decode.h"
#include "image/resize.h"

int main(int count, char** arguments) try {
  silt::Image image = silt::decode_image(silt::read_file(arguments[1], silt::max_image_file_bytes));
  if (count == 5) {
    const auto filter = std::string_view(arguments[2]) == "bicubic" ? silt::Filter::bicubic : silt::Filter::lanczos;
    image = silt::resize(image, {std::stoi(arguments[3]), std::stoi(arguments[4])}, filter);
  }
  std::cout << "P6\n" << image.size().width << ' ' << image.size().height << "\n255\n";
  std::cout << std::string_view(reinterpret_cast<const char*>(image.at(0, 0)), image.bytes());
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
