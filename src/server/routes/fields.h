// Reads the fields of a request by type and range. An error names the field.
#pragma once

#include <set>
#include <span>

#include "formats/json_value.h"

namespace silt {

// A field that is null counts as missing.
class Fields {
 public:
  using Words = std::initializer_list<std::string_view>;

  // The value, an object or null, must outlive this. `path` is where it lies in the body. `ignored` gets the
  // names of what is passed over, here and further in.
  Fields(const JsonValue& value, std::string path, std::vector<std::string>* ignored = nullptr);

  Fields child(const JsonValue& value, std::string_view key) const { return {value, name(key), ignored_}; }
  Fields alias(const JsonValue& value) const { return {value, path_, ignored_}; }  // another value in this place

  std::string name(std::string_view key) const;  // with the path
  const JsonValue& whole() const { return value_; }
  const JsonValue& any(std::string_view key);
  std::optional<bool> flag(std::string_view key);
  std::optional<double> number(std::string_view key, double low, double high);
  std::optional<int> integer(std::string_view key, int low, int high = INT32_MAX);
  std::string string(std::string_view key);  // empty if it is missing
  std::string required_string(std::string_view key);
  std::string word(std::string_view key, Words choices);  // empty if it is missing
  std::string required_word(std::string_view key, Words choices);
  std::vector<std::string> strings(std::string_view key);  // a list, or one
  Fields object(std::string_view key);
  std::vector<Fields> objects(std::string_view key);

  // Accepts a feature that is not there as long as it is left off.
  void allow_only(std::string_view key, const std::vector<JsonValue>& off);

  // Accepts fields that cannot change the reply.
  void ignore(Words keys);

  bool is_unread(std::string_view key) const { return !value_[key].is_null() && !read_.contains(key); }
  void note_ignored(std::string what) const;
  void ignore_unread() const;
  void refuse_unread() const;
  [[noreturn]] void refuse(std::string_view key, std::string_view complaint) const;

 private:
  const JsonValue& of_kind(std::string_view key, JsonValue::Kind kind);

  const JsonValue& value_;
  std::string path_;
  std::vector<std::string>* ignored_;
  std::set<std::string, std::less<>> read_;
};

}  // namespace silt
