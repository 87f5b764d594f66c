#include "jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "jinja/text.h"
#include "text/characters.h"

namespace silt::jinja {
namespace {

using Type = Token::Type;

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_name_part(char letter) {
  return is_digit(letter) || letter == '_' || (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
}

// Every line end becomes "\n", and the last is dropped.
std::string normalize_lines(std::string_view source) {
  std::string result;
  for (size_t at = 0; at < source.size(); ++at) {
    if (source.substr(at, 2) != "\r\n") result += source[at] == '\r' ? '\n' : source[at];
  }
  if (result.ends_with('\n')) result.pop_back();
  return result;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(normalize_lines(source)), line_(line) {}

  std::vector<Token> run() {
    if (const size_t valid = valid_utf8_size(source_); valid < source_.size()) {
      advance(valid);
      fail("the text is not UTF-8");
    }
    while (at_ < source_.size()) {
      read_data();
      if (accept("{#")) {
        skip_comment();
      } else if (accept("{%")) {
        read_tag(Type::open_statement, "%}");
      } else if (accept("{{")) {
        read_tag(Type::open_output, "}}");
      }
    }
    emit(Type::end, "the end");
    return std::move(tokens_);
  }

 private:
  char peek(size_t ahead = 0) const { return at_ + ahead < source_.size() ? source_[at_ + ahead] : '\0'; }
  std::string_view rest() const { return std::string_view(source_).substr(at_); }
  void emit(Type type, std::string_view content) { tokens_.push_back({type, std::string(content), line_}); }

  std::string_view advance(size_t count) {
    const std::string_view passed = rest().substr(0, count);
    line_ += static_cast<int>(std::ranges::count(passed, '\n'));
    at_ += passed.size();
    return passed;
  }

  bool accept(std::string_view expected) { return rest().starts_with(expected) && !advance(expected.size()).empty(); }
  void accept_space() { advance(skip_space(rest(), 0)); }

  void read_data() {
    const bool at_line_start = at_ == 0 || source_[at_ - 1] == '\n';
    size_t size = 0;
    const auto opens_tag = [&] {
      return peek(size) == '{' && (peek(size + 1) == '{' || peek(size + 1) == '%' || peek(size + 1) == '#');
    };
    while (size < rest().size() && !opens_tag()) ++size;
    std::string_view data = advance(size);
    if (peek(2) == '-') {
      data = data.substr(0, trailing_space(data));
    } else if (!rest().empty() && peek(1) != '{' && peek(2) != '+') {
      const size_t last_line = data.rfind('\n') + 1;
      if ((last_line > 0 || at_line_start) && skip_space(data, last_line) == data.size())
        data = data.substr(0, last_line);
    }
    if (!data.empty()) emit(Type::data, data);
  }

  void accept_sign() {
    if (peek() == '-' || peek() == '+') advance(1);
  }

  bool accept_close(std::string_view close) {
    const bool is_block = close != "}}";
    const char sign = peek();
    const bool has_sign = sign == '-' || (is_block && sign == '+');
    if (!rest().substr(has_sign ? 1 : 0).starts_with(close)) return false;
    advance(close.size() + (has_sign ? 1 : 0));
    if (sign == '-') accept_space();
    if (is_block && !has_sign) accept("\n");
    return true;
  }

  void skip_comment() {
    accept_sign();
    if (rest().find("#}") == std::string_view::npos) fail("a comment is not closed");
    while (!accept_close("#}")) advance(1);
  }

  void read_tag(Type open, std::string_view close) {
    emit(open, "a tag");
    accept_sign();
    int open_braces = 0;
    for (accept_space(); open_braces > 0 || !accept_close(close); accept_space()) {
      if (rest().empty()) fail("'{}' is missing", close);
      open_braces += peek() == '{' ? 1 : peek() == '}' ? -1 : 0;
      read_token();
    }
    tokens_.push_back({Type::close, std::string(close), tokens_.back().line});
  }

  void read_token() {
    if (peek() == '"' || peek() == '\'') return read_string();
    if (is_digit(peek())) return read_number();
    if (is_name_part(peek())) return emit(Type::name, advance(span(0, is_name_part)));
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (accept(pair)) return emit(Type::symbol, pair);
    }
    emit(Type::symbol, advance(character_at(source_, at_).size));
  }

  size_t span(size_t size, bool (*belongs)(char)) const {
    while (belongs(peek(size))) ++size;
    return size;
  }

  void read_number() {
    size_t size = span(0, is_digit);
    if (source_[at_ - 1] != '.') {  // `a.0.1` holds two indices
      if (peek(size) == '.' && is_digit(peek(size + 1))) size = span(size + 1, is_digit);
      const size_t exponent = size + (peek(size + 1) == '+' || peek(size + 1) == '-' ? 2 : 1);
      if ((peek(size) == 'e' || peek(size) == 'E') && is_digit(peek(exponent))) size = span(exponent, is_digit);
    }
    emit(Type::number, advance(size));
  }

  void read_string() {
    Token token{Type::string, "", line_};
    for (const std::string_view quote = advance(1); !accept(quote);) {
      if (rest().empty()) {
        line_ = token.line;
        fail("a string is not closed");
      }
      token.text += accept("\\") ? read_escape() : std::string(advance(1));
    }
    tokens_.push_back(std::move(token));
  }

  std::string read_escape() {
    constexpr std::string_view letters = "\\'\"abfnrtv";
    constexpr std::string_view meanings = "\\'\"\a\b\f\n\r\t\v";
    if (const size_t index = letters.find(peek()); index != std::string_view::npos) {
      advance(1);
      return {meanings[index]};
    }
    if (accept("\n")) return "";
    if (accept("x")) return read_code(16, 2);
    if (accept("u")) return read_code(16, 4);
    if (accept("U")) return read_code(16, 8);
    if (peek() >= '0' && peek() <= '7') return read_code(8, 3);
    if (peek() == 'N' || (peek() & 0x80) != 0) fail("this escape is not supported");
    return "\\";
  }

  std::string read_code(int base, size_t digit_count) {
    const std::string_view digits = rest().substr(0, digit_count);
    uint32_t code = 0;
    const size_t used = std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr - digits.data();
    if ((base == 16 && used != digit_count) || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
      fail("an escape names no character");
    }
    advance(used);
    return to_utf8(code);
  }

  const std::string source_;
  int& line_;
  size_t at_ = 0;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source, int& line) { return Lexer(source, line).run(); }

}  // namespace silt::jinja
