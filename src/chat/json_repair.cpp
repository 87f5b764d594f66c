#include "chat/json_repair.h"

#include <cctype>
#include <charconv>
#include <utility>

#include "text/characters.h"

namespace silt {
namespace {

constexpr size_t max_repaired_depth = 60;  // with a call around it, it can still be parsed
constexpr size_t unit_escape_size = 6;
constexpr std::string_view replacement_escape = "\\ufffd";

bool is_among(char letter, std::string_view letters) { return letters.find(letter) != std::string_view::npos; }

// The code unit of the \uXXXX that the text begins with, or 0.
unsigned escaped_unit(std::string_view rest) {
  unsigned unit = 0;
  if (rest.size() < unit_escape_size || !rest.starts_with("\\u")) return 0;
  const char* end = rest.data() + unit_escape_size;
  return std::from_chars(rest.data() + 2, end, unit, 16).ptr == end ? unit : 0;
}

bool is_high_surrogate(unsigned unit) { return (unit & 0xFC00U) == 0xD800; }
bool is_low_surrogate(unsigned unit) { return (unit & 0xFC00U) == 0xDC00; }

}  // namespace

void JsonRepairer::feed(char letter) {
  if (quote_ != 0) return read_string(letter);
  if (std::isalnum(static_cast<unsigned char>(letter)) != 0 || is_among(letter, "+-._")) {
    word_ += letter;
    return;
  }
  end_word();
  if (is_among(letter, " \t\r\n")) return;
  if (state_ == State::open) {
    read_structure(letter);
  } else {
    state_ = State::broken;
  }
  if (state_ == State::broken) json_ += letter;
}

void JsonRepairer::close() {
  end_word();
  if (state_ != State::open) return;
  if (quote_ == 0 && !closers_.empty()) return read_structure(closers_.back());
  state_ = State::broken;
}

void JsonRepairer::read_structure(char letter) {
  const bool in_object = closers_.ends_with('}');
  if (is_among(letter, "\"'") && begin_item()) {
    quote_ = letter;
    json_ += '"';
  } else if (is_among(letter, "{[(") && expect_ == Expect::value && depth() < max_repaired_depth && begin_item()) {
    json_ += letter == '{' ? '{' : '[';
    closers_ += letter == '{' ? '}' : letter == '[' ? ']' : ')';
    expect_ = letter == '{' ? Expect::key : Expect::value;
  } else if (closers_.ends_with(letter) && (!in_object || expect_ == Expect::key || expect_ == Expect::comma)) {
    json_ += in_object ? '}' : ']';
    closers_.pop_back();
    owes_comma_ = false;
    expect_ = Expect::value;
    end_item();
  } else if (letter == ':' && expect_ == Expect::colon) {
    json_ += ": ";
    expect_ = Expect::value;
  } else if (letter == ',' && expect_ == Expect::comma) {
    owes_comma_ = true;
    expect_ = in_object ? Expect::key : Expect::value;
  } else {
    state_ = State::broken;
  }
}

// Returns whether a key or a value may stand here.
bool JsonRepairer::begin_item() {
  if (expect_ != Expect::key && expect_ != Expect::value) return false;
  if (std::exchange(owes_comma_, false)) json_ += ", ";
  return true;
}

void JsonRepairer::end_item() {
  expect_ = expect_ == Expect::key ? Expect::colon : Expect::comma;
  if (closers_.empty()) state_ = State::complete;
}

void JsonRepairer::end_word() {
  if (word_.empty()) return;
  std::string word = std::exchange(word_, {});
  if (expect_ == Expect::key) word = '"' + word + '"';
  if (word == "True" || word == "False") word = ascii_lower(word);
  if (word == "None") word = "null";
  const bool fits = begin_item() && JsonValue::try_parse(word);
  json_ += word;
  if (fits) return end_item();
  state_ = State::broken;
}

void JsonRepairer::read_string(char letter) {
  if (!escape_.empty() || letter == '\\') {
    escape_ += letter;
    return read_escape();
  }
  drop_half_pair();
  if (letter == quote_) {
    quote_ = 0;
    json_ += '"';
    end_item();
  } else if (letter == '"' || static_cast<unsigned char>(letter) < ' ') {
    const std::string quoted = JsonValue(std::string(1, letter)).dump();
    json_.append(quoted, 1, quoted.size() - 2);
  } else {
    json_ += letter;
  }
}

void JsonRepairer::read_escape() {
  if (escape_.size() == 1) return;
  const char kind = escape_[1];
  const size_t size = kind == 'u' ? unit_escape_size : kind == 'x' && quote_ == '\'' ? 4 : 0;
  const bool has_digits = size > 0 && (escape_.size() == 2 || is_among(escape_.back(), "0123456789abcdefABCDEF"));
  if (has_digits && escape_.size() < size) return;
  const std::string escape = std::exchange(escape_, {});
  if (has_digits) {
    const unsigned unit = escaped_unit(escape);
    return write_code_unit(kind == 'u' ? escape : "\\u00" + escape.substr(2), is_high_surrogate(unit),
                           is_low_surrogate(unit));
  }
  drop_half_pair();
  if (is_among(kind, "\"\\/bfnrt'")) {
    json_ += kind == '\'' ? "'" : escape;
  } else {  // as in a regular expression or a Windows path: the backslash is meant
    json_ += "\\" + escape.substr(0, escape.size() - 1);
    read_string(escape.back());
  }
}

void JsonRepairer::write_code_unit(std::string_view escape, bool is_high, bool is_low) {
  if (is_low && !high_surrogate_.empty()) {
    json_.append(std::exchange(high_surrogate_, {})).append(escape);
    return;
  }
  drop_half_pair();
  (is_high ? high_surrogate_ : json_) += is_low ? replacement_escape : escape;
}

void JsonRepairer::drop_half_pair() {
  if (!std::exchange(high_surrogate_, {}).empty()) json_ += replacement_escape;
}

std::optional<JsonValue> parse_repaired(std::string_view written) {
  JsonRepairer repairer;
  for (const char letter : trim(written)) {
    if (repairer.state() != JsonRepairer::State::open) return {};
    repairer.feed(letter);
  }
  if (repairer.depth() > 0) return {};  // it may have been cut short
  repairer.close();
  return repairer.state() == JsonRepairer::State::complete ? JsonValue::try_parse(repairer.json()) : std::nullopt;
}

JsonValue arguments_object(std::string_view written) {
  std::optional<JsonValue> value = trim(written).empty() ? JsonValue() : JsonValue::try_parse(written);
  if (!value) value = parse_repaired(written);
  if (value && value->is(JsonValue::Kind::string)) value = parse_repaired(value->string());  // encoded twice
  if (value && value->is_null()) return JsonValue::object();
  return value && value->is(JsonValue::Kind::object) ? *value : JsonValue::object({{"invalid_json", written}});
}

void replace_lone_surrogates(std::string& json) {
  for (size_t at = 0; (at = json.find('\\', at)) != std::string::npos; at += 2) {
    const std::string_view rest = std::string_view(json).substr(at);
    const unsigned unit = escaped_unit(rest);
    if (is_high_surrogate(unit) && is_low_surrogate(escaped_unit(rest.substr(unit_escape_size)))) {
      at += unit_escape_size;
    } else if (is_high_surrogate(unit) || is_low_surrogate(unit)) {
      json.replace(at, unit_escape_size, replacement_escape);
    }
  }
}

}  // namespace silt
