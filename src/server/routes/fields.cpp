#include "server/routes/fields.h"

#include <algorithm>

#include "base/error.h"

namespace silt {

using Kind = JsonValue::Kind;

Fields::Fields(const JsonValue& value, std::string path, std::vector<std::string>* ignored)
    : value_(value), path_(std::move(path)), ignored_(ignored) {
  if (!value.is_null() && !value.is(Kind::object)) {
    fail("{} must be a JSON object", path_.empty() ? "the body" : "'" + path_ + "'");
  }
}

std::string Fields::name(std::string_view key) const { return (path_.empty() ? "" : path_ + ".") + printable(key); }

void Fields::refuse(std::string_view key, std::string_view complaint) const { fail("'{}' {}", name(key), complaint); }

const JsonValue& Fields::any(std::string_view key) {
  const JsonValue& found = value_[key];
  if (!found.is_null()) read_.emplace(key);
  return found;
}

const JsonValue& Fields::of_kind(std::string_view key, Kind kind) {
  const JsonValue& found = any(key);
  if (!found.is_null() && !found.is(kind)) {
    refuse(key, text("must be of type {}, not {}", JsonValue::name_of(kind), JsonValue::name_of(found.kind())));
  }
  return found;
}

std::optional<bool> Fields::flag(std::string_view key) {
  const JsonValue& found = of_kind(key, Kind::boolean);
  return found.is_null() ? std::nullopt : std::optional(found.is_true());
}

std::optional<double> Fields::number(std::string_view key, double low, double high) {
  const JsonValue& found = of_kind(key, Kind::number);
  if (found.is_null()) return {};
  if (found.number() < low || found.number() > high) {
    refuse(key, text("must be from {} to {}, not {}", low, high, printable(found.dump())));
  }
  return found.number();
}

std::optional<int> Fields::integer(std::string_view key, int low, int high) {
  const std::optional<double> found = number(key, low, high);
  if (found && !value_[key].is_integer()) refuse(key, "must be a whole number");
  return found;
}

std::string Fields::string(std::string_view key) { return std::string(of_kind(key, Kind::string).string()); }

std::string Fields::required_string(std::string_view key) {
  if (value_[key].is_null()) refuse(key, "is missing");
  return string(key);
}

std::string Fields::word(std::string_view key, Words choices) {
  return value_[key].is_null() ? "" : required_word(key, choices);
}

std::string Fields::required_word(std::string_view key, Words choices) {
  std::string found = required_string(key);
  if (std::ranges::count(choices, found) > 0) return found;
  std::string list;
  for (const std::string_view choice : choices) list.append(list.empty() ? "" : ", ").append(choice);
  refuse(key, text("is '{}', which is not supported; it can be: {}", printable(found), list));
}

std::vector<std::string> Fields::strings(std::string_view key) {
  if (value_[key].is(Kind::string)) return {string(key)};
  std::vector<std::string> result;
  for (const JsonValue& item : of_kind(key, Kind::array).items()) {
    if (!item.is(Kind::string)) refuse(key, "must hold strings");
    result.emplace_back(item.string());
  }
  return result;
}

Fields Fields::object(std::string_view key) { return child(any(key), key); }

std::vector<Fields> Fields::objects(std::string_view key) {
  std::vector<Fields> result;
  for (const JsonValue& item : of_kind(key, Kind::array).items()) {
    result.emplace_back(item, text("{}[{}]", name(key), result.size()), ignored_);
  }
  return result;
}

void Fields::allow_only(std::string_view key, const std::vector<JsonValue>& off) {
  const JsonValue& found = any(key);
  const auto is_same = [&](const JsonValue& each) {
    return found.is(Kind::number) && each.is(Kind::number) ? found.number() == each.number() : found == each;
  };
  if (found.is_null() || std::ranges::any_of(off, is_same)) return;
  refuse(key, off.empty() ? "is not supported" : "is not supported, except as " + off.front().dump());
}

void Fields::ignore(Words keys) {
  for (const std::string_view key : keys) any(key);
}

void Fields::note_ignored(std::string what) const {
  if (ignored_) ignored_->push_back(std::move(what));
}

void Fields::ignore_unread() const {
  for (const auto& [key, value] : value_.members()) {
    if (!value.is_null() && !read_.contains(key)) note_ignored(text("the unknown field '{}'", name(key)));
  }
}

void Fields::refuse_unread() const {
  for (const auto& [key, value] : value_.members()) {
    if (!value.is_null() && !read_.contains(key)) refuse(key, "is not supported");
  }
}

}  // namespace silt
