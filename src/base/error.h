// Errors for the user. Bad input throws one that names the thing, the value and the remedy.
#pragma once

#include <format>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace silt {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Tells the user something that is no error.
using Note = std::function<void(const std::string&)>;

// std::vformat, compiled once instead of in every file.
std::string format_arguments(std::string_view pattern, std::format_args arguments);

template <class... Args>
std::string text(std::format_string<const Args&...> pattern, const Args&... arguments) {
  return format_arguments(pattern.get(), std::make_format_args(arguments...));
}

template <class... Args>
[[noreturn]] void fail(std::format_string<const Args&...> pattern, const Args&... arguments) {
  throw Error(format_arguments(pattern.get(), std::make_format_args(arguments...)));
}

// "1.5 GB", in powers of 1000.
std::string human_bytes(double bytes);

// Text from a file or a server, fit for a message: on one line, without control characters, and cut if it is long.
std::string printable(std::string_view foreign);

}  // namespace silt
