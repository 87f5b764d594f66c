#include "server/http/base64.h"

#include <boost/beast/core/detail/base64.hpp>

#include "base/error.h"

namespace silt {

namespace base64 = boost::beast::detail::base64;

std::string to_base64(std::string_view bytes) {
  std::string encoded(base64::encoded_size(bytes.size()), '=');
  base64::encode(encoded.data(), bytes.data(), bytes.size());
  return encoded;
}

std::string to_data_url(std::string_view media_type, std::string_view bytes) {
  return text("data:{};base64,{}", media_type, to_base64(bytes));
}

std::optional<std::string> from_base64(std::string_view given) {
  constexpr std::string_view mark = ";base64,";
  if (const size_t at = given.starts_with("data:") ? given.find(mark) : given.npos; at != given.npos) {
    given.remove_prefix(at + mark.size());
  }
  std::string digits(given.substr(0, given.find_last_not_of("=\r\n") + 1));
  std::erase_if(digits, [](char letter) { return letter == '\n' || letter == '\r'; });
  std::string bytes(base64::decoded_size(digits.size() + 3), '\0');
  const auto [written, read] = base64::decode(bytes.data(), digits.data(), digits.size());
  bytes.resize(written);
  return read == digits.size() ? std::optional(std::move(bytes)) : std::nullopt;
}

}  // namespace silt
