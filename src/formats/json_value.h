// A JSON value for requests and replies. It keeps the order of keys, which reaches the prompt. Unlike the library's
// ordered type it is read in linear time, and it spares its users the library's header.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace silt {

class JsonValue {
 public:
  enum class Kind : uint8_t { null, boolean, number, string, array, object };
  struct Member;

  static constexpr size_t max_values = 1'000'000;  // in a text that is parsed

  JsonValue() = default;
  JsonValue(bool value);
  JsonValue(int value) : JsonValue(static_cast<int64_t>(value)) {}
  JsonValue(int64_t value);
  JsonValue(double value);
  JsonValue(std::string value);
  JsonValue(std::string_view value) : JsonValue(std::string(value)) {}
  JsonValue(const char* value) : JsonValue(std::string(value)) {}
  JsonValue(const JsonValue& other);
  JsonValue(JsonValue&& other) noexcept;
  JsonValue& operator=(const JsonValue& other);
  JsonValue& operator=(JsonValue&& other) noexcept;
  ~JsonValue();

  static JsonValue array(std::vector<JsonValue> items = {});
  static JsonValue object(std::initializer_list<Member> members = {});

  // Fails, naming `source`, for invalid text, deep nesting or too many values.
  static JsonValue parse(std::string_view json, std::string_view source);
  static std::optional<JsonValue> try_parse(std::string_view json);

  // On one line; `spaced` is Python's style. Bytes that are not UTF-8 become U+FFFD.
  std::string dump(bool spaced = false) const;

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_null() const { return kind_ == Kind::null; }
  static std::string_view name_of(Kind kind);  // as JSON Schema has it

  // These are false, zero or empty for a value of another kind.
  bool is_true() const { return kind_ == Kind::boolean && text_ == "true"; }
  bool is_integer() const;
  double number() const;
  std::string_view string() const { return kind_ == Kind::string ? std::string_view(text_) : std::string_view(); }
  const std::vector<JsonValue>& items() const { return items_; }
  const std::vector<Member>& members() const { return members_; }

  const JsonValue* find(std::string_view key) const;        // the last of that name
  const JsonValue& operator[](std::string_view key) const;  // null if it is missing

  JsonValue& set(std::string_view key, JsonValue value);
  void erase(std::string_view key);
  void append(JsonValue item) { items_.push_back(std::move(item)); }

  bool operator==(const JsonValue& other) const;  // whether they are written alike

 private:
  class Reader;

  void write(std::string& out, bool spaced) const;

  Kind kind_ = Kind::null;
  std::string text_;  // a number stays as it was written
  std::vector<JsonValue> items_;
  std::vector<Member> members_;
};

struct JsonValue::Member {
  std::string key;
  JsonValue value;
};

}  // namespace silt
