// Writes values as Python's str(), repr() and json.dumps() do.
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "jinja/json.h"

namespace silt::jinja {
namespace {

std::string print_real(double number) {
  const bool fixed = number == 0 || (std::abs(number) >= 1e-4 && std::abs(number) < 1e16);
  std::array<char, 32> buffer{};
  const auto format = fixed ? std::chars_format::fixed : std::chars_format::scientific;
  std::string digits(buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), number, format).ptr);
  if (fixed && digits.find('.') == std::string::npos) digits += ".0";
  return digits;
}

Replacement escape_common(char32_t code, char quote) {
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  if (code == '\t') return "\\t";
  if (code == '\\' || code == static_cast<char32_t>(quote)) return std::string{'\\', static_cast<char>(code)};
  return {};
}

template <char quote>
Replacement escape_python(char32_t code) {
  if (Replacement common = escape_common(code, quote)) return common;
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  if (code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS)) return {};
  const uint32_t number = code;
  if (number <= 0xFF) return text("\\x{:02x}", number);
  return number <= 0xFFFF ? text("\\u{:04x}", number) : text("\\U{:08x}", number);
}

template <bool ensure_ascii>
Replacement escape_json(char32_t code) {
  if (Replacement common = escape_common(code, '"')) return common;
  if (code == '\b') return "\\b";
  if (code == '\f') return "\\f";
  if (code >= ' ' && (!ensure_ascii || code <= '~')) return {};
  const uint32_t number = code;
  if (number <= 0xFFFF) return text("\\u{:04x}", number);
  return text("\\u{:04x}\\u{:04x}", 0xD800 + ((number - 0x10000) >> 10), 0xDC00 + (number & 0x3FF));
}

void print_quoted(Text& output, const Text& content, std::string_view quote, Replacement (*escape)(char32_t)) {
  output.append(quote);
  output.append(translate(content, escape));
  output.append(quote);
}

void represent(Text& output, const Value& value) {
  if (value.is(Kind::undefined)) return output.append("Undefined");
  if (!value.is_string()) return print(output, value);
  const Text& content = value.plain_text();
  const bool apostrophes_only =
      find(content.bytes(), "'") < content.size() && find(content.bytes(), "\"") > content.size();
  print_quoted(output, content, apostrophes_only ? "\"" : "'",
               apostrophes_only ? escape_python<'"'> : escape_python<'\''>);
}

void print_items(Text& output, const Items& items, std::string_view open, std::string_view close) {
  output.append(open);
  for (size_t index = 0; index < items.values.size(); ++index) {
    Budget::spend(2);
    if (index > 0) output.append(", ");
    if (!items.keys.empty()) {
      represent(output, items.keys[index]);
      output.append(": ");
    }
    represent(output, items.values[index]);
  }
  output.append(close);
}

struct JsonWriter {
  const JsonStyle& style;
  Text output;

  void write(const Value& value, int depth) {
    Budget::spend(2);
    if (value.is(Kind::none)) return output.append("null");
    if (value.is(Kind::boolean)) return output.append(truthy(value) ? "true" : "false");
    if (value.is_number() || value.is(Kind::long_integer)) return print(output, value);
    if (value.is_string()) {
      return print_quoted(output, value.as<Text>(), "\"", style.ensure_ascii ? escape_json<true> : escape_json<false>);
    }
    const bool is_dict = value.is(Kind::dict);
    if (!is_dict && !value.is(Kind::list) && !value.is(Kind::tuple)) fail("cannot write {} as JSON", value.describe());
    output.append(is_dict ? "{" : "[");
    if (!value.items().values.empty()) write_items(value.items(), depth);
    output.append(is_dict ? "}" : "]");
  }

  void write_items(const Items& items, int depth) {
    std::vector<size_t> order(items.values.size());
    std::iota(order.begin(), order.end(), 0);
    if (style.sort_keys && !items.keys.empty()) {
      std::ranges::stable_sort(order,
                               [&](size_t left, size_t right) { return less(items.keys[left], items.keys[right]); });
    }
    for (const size_t index : order) {
      if (index != order.front()) output.append(style.item_separator);
      new_line(depth + 1);
      if (!items.keys.empty()) write_key(items.keys[index]);
      write(items.values[index], depth + 1);
    }
    new_line(depth);
  }

  void write_key(const Value& key) {
    if (key.has_items()) fail("{} cannot be a key in JSON", key.describe());
    write(key.is_string() ? key : Value(to_json(key, style)), 0);
    output.append(style.key_separator);
  }

  void new_line(int depth) {
    if (!style.indent) return;
    Budget::spend(depth);
    output.append("\n");
    for (; depth > 0; --depth) output.append(*style.indent);
  }
};

}  // namespace

void print(Text& output, const Value& value) {
  switch (value.kind()) {
    case Kind::undefined:
      return;
    case Kind::none:
      return output.append("None");
    case Kind::boolean:
      return output.append(truthy(value) ? "True" : "False");
    case Kind::integer:
      return output.append(std::to_string(value.integer()));
    case Kind::real:
      return output.append(print_real(value.real()));
    case Kind::long_integer:
    case Kind::string:
    case Kind::markup:
      return output.append(value.as<Text>());
    case Kind::list:
      return print_items(output, value.items(), "[", "]");
    case Kind::tuple:
      return print_items(output, value.items(), "(", length(value) == 1 ? ",)" : ")");
    case Kind::dict:
      return print_items(output, value.items(), "{", "}");
    default:
      fail("printing {} is not supported", value.describe());
  }
}

Text print(const Value& value) {
  Text output;
  print(output, value);
  return output;
}

Text to_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer{style};
  writer.write(value, 0);
  return std::move(writer.output);
}

}  // namespace silt::jinja
