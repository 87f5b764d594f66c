#include "base/error.h"

namespace silt {

std::string format_arguments(std::string_view pattern, std::format_args arguments) {
  return std::vformat(pattern, arguments);
}

std::string human_bytes(double bytes) {
  for (const char* unit : {"B", "kB", "MB", "GB"}) {
    if (bytes < 999.5) return text("{:.3g} {}", bytes, unit);
    bytes /= 1000;
  }
  return text("{:.1f} TB", bytes);
}

std::string printable(std::string_view foreign) {
  constexpr size_t longest = 200;
  std::string shown;
  for (const unsigned char byte : foreign.substr(0, longest)) {
    shown += byte >= ' ' && byte <= '~' ? std::string(1, static_cast<char>(byte)) : text("\\x{:02x}", byte);
  }
  return foreign.size() > longest ? shown + "..." : shown;
}

}  // namespace silt
