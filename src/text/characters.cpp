#include "text/characters.h"

#include <utf8proc.h>

#include <array>

namespace silt {

Character character_at(std::string_view bytes, size_t at) {
  if (static_cast<unsigned char>(bytes[at]) < 0x80) return {static_cast<char32_t>(bytes[at]), 1};
  utf8proc_int32_t code = 0;
  const utf8proc_ssize_t size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data() + at),
                                                 static_cast<utf8proc_ssize_t>(bytes.size() - at), &code);
  if (size < 0) return {replacement_character, 1};
  return {static_cast<char32_t>(code), static_cast<size_t>(size)};
}

Character character_before(std::string_view bytes, size_t end) {
  size_t size = 1;
  while (size < end && size < 4 && is_continuation_byte(bytes[end - size])) ++size;
  const Character found = character_at(bytes, end - size);
  return found.size == size ? found : Character{replacement_character, 1};
}

size_t valid_utf8_size(std::string_view bytes) {
  size_t at = 0;
  while (at < bytes.size()) {
    const Character next = character_at(bytes, at);
    if (next.code == replacement_character && next.size == 1) break;
    at += next.size;
  }
  return at;
}

std::string to_utf8(char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data())};
}

bool is_space(char32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return code == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

std::string_view trim(std::string_view bytes) {
  while (!bytes.empty() && is_space(character_at(bytes, 0).code)) bytes.remove_prefix(character_at(bytes, 0).size);
  while (!bytes.empty()) {
    const Character last = character_before(bytes, bytes.size());
    if (!is_space(last.code)) break;
    bytes.remove_suffix(last.size);
  }
  return bytes;
}

std::string ascii_lower(std::string_view bytes) {
  std::string result(bytes);
  for (char& letter : result) letter += letter >= 'A' && letter <= 'Z' ? 'a' - 'A' : 0;
  return result;
}

std::string_view take_line(std::string_view& rest) {
  const std::string_view line = rest.substr(0, rest.find('\n'));
  rest.remove_prefix(line.size() < rest.size() ? line.size() + 1 : line.size());
  return line;
}

}  // namespace silt
