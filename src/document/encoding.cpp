#include "document/encoding.h"

#include <iconv.h>
#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "base/error.h"
#include "document/script.h"
#include "text/characters.h"

namespace silt::document {
namespace {

constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
constexpr int max_combining_marks = 30;  // Unicode's stream-safe limit; sorting more takes quadratic time

std::string from_utf16(std::string_view bytes, const Outline& outline) {
  std::string result(bytes.size() / 2 * 3, '\0');
  char* input = const_cast<char*>(bytes.data());
  char* output = result.data();
  size_t input_left = bytes.size();
  size_t output_left = result.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) fail_on("decode the UTF-16 of", outline.name());
  iconv(converter, &input, &input_left, &output, &output_left);
  iconv_close(converter);
  result.resize(result.size() - output_left);
  if (input_left > 0) {
    fail("{}: this is not UTF-16 text; save the file as UTF-8", outline.place(1 + std::ranges::count(result, '\n')));
  }
  return result;
}

std::string with_plain_line_ends(std::string_view content) {
  std::string result;
  result.reserve(content.size());
  for (size_t at = 0; at < content.size(); ++at) {
    if (content.substr(at, 2) != "\r\n") result += content[at] == '\r' ? '\n' : content[at];
  }
  return result;
}

// As in text that was copied from a terminal.
size_t colour_code_size(std::string_view rest) {
  if (!rest.starts_with("\x1B[")) return 0;
  const size_t end = rest.find_first_not_of("0123456789;", 2);
  return end != rest.npos && (rest[end] == 'm' || rest[end] == 'K') ? end + 1 : 0;
}

std::string composed(const std::string& content) {
  utf8proc_uint8_t* bytes = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(content.data()), std::ssize(content), &bytes,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> owner(bytes, std::free);
  if (size < 0) fail("cannot normalise text: {}", utf8proc_errmsg(size));
  return {bytes, bytes + size};
}

}  // namespace

std::string decode_text(std::string_view bytes, const Outline& outline) {
  const bool utf16 = bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
  std::string content = with_plain_line_ends(utf16 ? from_utf16(bytes, outline) : bytes);
  size_t start = 0;
  while (std::string_view(content).substr(start).starts_with(byte_order_mark)) start += byte_order_mark.size();
  content.erase(0, start);
  const size_t valid = std::min(valid_utf8_size(content), content.find('\0'));
  if (valid < content.size()) {
    fail("{}: this is not UTF-8 text; save it as UTF-8",
         outline.place(1 + std::count(content.begin(), content.begin() + valid, '\n')));
  }
  return content;
}

std::string normalise(std::string_view content) {
  const std::string plain = with_plain_line_ends(content);
  std::string result;
  bool is_ascii = true;
  int marks = 0;
  for (size_t at = 0; at < plain.size();) {
    if (const size_t colour = colour_code_size(std::string_view(plain).substr(at))) {
      at += colour;
      continue;
    }
    const auto [code, size] = character_at(plain, at);
    const bool control = (code < ' ' && code != '\t' && code != '\n') || (code >= 0x7F && code < 0xA0);
    if (is_one_of(code, U"\u00A0\u2007\u2009\u202F\u2028\u2029") || (control && is_space(code))) {
      result += ' ';
    } else if (!control && !is_one_of(code, U"\u00AD\u200B\u2060\uFEFF")) {
      marks = is_mark(code) ? marks + 1 : 0;
      if (marks <= max_combining_marks) result += to_utf8(code);
      is_ascii = is_ascii && code < 0x80;
    }
    at += size;
  }
  return is_ascii ? result : composed(result);
}

std::string collapse_spaces(std::string_view content) {
  content = trim(content);
  std::string result;
  for (size_t at = 0; at < content.size();) {
    const auto [code, size] = character_at(content, at);
    if (!is_space(code)) {
      result += content.substr(at, size);
    } else if (!result.ends_with(' ')) {
      result += ' ';
    }
    at += size;
  }
  return result;
}

}  // namespace silt::document
