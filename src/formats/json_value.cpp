#include "formats/json_value.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "formats/json.h"

namespace silt {
namespace {

std::string quoted(const std::string& bytes) {
  return nlohmann::json(bytes).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

class JsonValue::Reader final : public nlohmann::json::json_sax_t {
 public:
  explicit Reader(std::string_view source) : source_(source) {}

  bool null() override { return add({}); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add_number(std::to_string(value)); }
  bool number_unsigned(number_unsigned_t value) override { return add_number(std::to_string(value)); }
  bool number_float(number_float_t /*value*/, const string_t& written) override { return add_number(written); }
  bool string(string_t& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return open(object()); }
  bool start_array(size_t /*size*/) override { return open(array()); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(string_t& name) override {
    open_.back().members_.push_back({std::move(name), {}});
    return true;
  }

  bool parse_error(size_t /*at*/, const std::string& /*token*/, const nlohmann::json::exception& error) override {
    const std::string_view cause = error.what();
    fail("{} is not valid JSON: {}", source_, printable(cause.substr(cause.find(' ') + 1)));
  }

  JsonValue result;

 private:
  bool add(JsonValue value) {
    if (++count_ > max_values) fail("{} has more than {} JSON values", source_, max_values);
    if (open_.empty()) {
      result = std::move(value);
    } else if (open_.back().is(Kind::array)) {
      open_.back().append(std::move(value));
    } else {
      open_.back().members_.back().value = std::move(value);
    }
    return true;
  }

  bool add_number(std::string written) {
    JsonValue value(std::move(written));
    value.kind_ = Kind::number;
    return add(std::move(value));
  }

  bool open(JsonValue value) {
    open_.push_back(std::move(value));
    return true;
  }

  bool close() {
    JsonValue value = std::move(open_.back());
    open_.pop_back();
    return add(std::move(value));
  }

  std::string_view source_;
  std::vector<JsonValue> open_;
  size_t count_ = 0;
};

JsonValue::JsonValue(bool value) : kind_(Kind::boolean), text_(value ? "true" : "false") {}
JsonValue::JsonValue(int64_t value) : kind_(Kind::number), text_(std::to_string(value)) {}
JsonValue::JsonValue(double value)
    : kind_(std::isfinite(value) ? Kind::number : Kind::null), text_(nlohmann::json(value).dump()) {}
JsonValue::JsonValue(std::string value) : kind_(Kind::string), text_(std::move(value)) {}
JsonValue::JsonValue(const JsonValue& other) = default;
JsonValue::JsonValue(JsonValue&& other) noexcept = default;
JsonValue& JsonValue::operator=(const JsonValue& other) = default;
JsonValue& JsonValue::operator=(JsonValue&& other) noexcept = default;
JsonValue::~JsonValue() = default;

JsonValue JsonValue::array(std::vector<JsonValue> items) {
  JsonValue value;
  value.kind_ = Kind::array;
  value.items_ = std::move(items);
  return value;
}

JsonValue JsonValue::object(std::initializer_list<Member> members) {
  JsonValue value;
  value.kind_ = Kind::object;
  value.members_ = members;
  return value;
}

JsonValue JsonValue::parse(std::string_view json, std::string_view source) {
  check_json_depth(json, source);
  Reader reader(source);
  nlohmann::json::sax_parse(json, &reader);
  return std::move(reader.result);
}

std::optional<JsonValue> JsonValue::try_parse(std::string_view json) {
  try {
    return parse(json, "");
  } catch (const Error&) {
    return {};
  }
}

std::string JsonValue::dump(bool spaced) const {
  std::string out;
  write(out, spaced);
  return out;
}

void JsonValue::write(std::string& out, bool spaced) const {
  if (!is(Kind::array) && !is(Kind::object)) {
    out += is_null() ? "null" : is(Kind::string) ? quoted(text_) : text_;
    return;
  }
  const std::string_view comma = spaced ? ", " : ",";
  out += is(Kind::array) ? '[' : '{';
  for (const JsonValue& item : items_) {
    if (&item != items_.data()) out += comma;
    item.write(out, spaced);
  }
  for (const Member& member : members_) {
    if (&member != members_.data()) out += comma;
    out.append(quoted(member.key)).append(spaced ? ": " : ":");
    member.value.write(out, spaced);
  }
  out += is(Kind::array) ? ']' : '}';
}

std::string_view JsonValue::name_of(Kind kind) {
  return std::array{"null", "boolean", "number", "string", "array", "object"}[static_cast<size_t>(kind)];
}

bool JsonValue::is_integer() const { return is(Kind::number) && std::floor(number()) == number(); }

double JsonValue::number() const { return is(Kind::number) ? std::strtod(text_.c_str(), nullptr) : 0; }

const JsonValue* JsonValue::find(std::string_view key) const {
  const auto found = std::ranges::find(members_.rbegin(), members_.rend(), key, &Member::key);
  return found == members_.rend() ? nullptr : &found->value;
}

const JsonValue& JsonValue::operator[](std::string_view key) const {
  static const JsonValue missing;
  const JsonValue* found = find(key);
  return found ? *found : missing;
}

JsonValue& JsonValue::set(std::string_view key, JsonValue value) {
  const auto found = std::ranges::find(members_.rbegin(), members_.rend(), key, &Member::key);
  (found == members_.rend() ? members_.emplace_back(Member{std::string(key), {}}) : *found).value = std::move(value);
  return *this;
}

void JsonValue::erase(std::string_view key) {
  std::erase_if(members_, [&](const Member& member) { return member.key == key; });
}

bool JsonValue::operator==(const JsonValue& other) const {
  const auto alike = [](const Member& a, const Member& b) { return a.key == b.key && a.value == b.value; };
  return kind_ == other.kind_ && text_ == other.text_ && items_ == other.items_ &&
         std::ranges::equal(members_, other.members_, alike);
}

}  // namespace silt
