#include "jinja/json.h"

#include <limits>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace silt::jinja {
namespace {

// Takes the events of nlohmann's parser. Its own tree would lose the digits of long integers, and takes quadratic time
// to keep the order of keys.
class ValueBuilder {
 public:
  explicit ValueBuilder(std::string_view what) : what_(what) {}

  Value result() const { return open_.front().items.values.front(); }

  bool null() { return add(Value::none()); }
  bool boolean(bool flag) { return add(Value::of_boolean(flag)); }
  bool number_integer(int64_t number) { return add(Value::of_integer(number)); }
  bool number_unsigned(uint64_t number) {
    if (number > std::numeric_limits<int64_t>::max()) return number_float(0, std::to_string(number));
    return number_integer(static_cast<int64_t>(number));
  }
  bool number_float(double number, const std::string& digits) {
    const bool whole = digits.find_first_of(".eE") == std::string::npos;
    return add(whole ? Value(Text(digits), Kind::long_integer) : Value::of_real(number));
  }
  bool string(const std::string& bytes) { return add(Value::of_string(bytes, Origin::user)); }
  bool binary(const nlohmann::json::binary_t& /*bytes*/) { return false; }
  bool start_object(size_t /*size*/) { return open(); }
  bool start_array(size_t /*size*/) { return open(); }
  bool end_object() { return close(Kind::dict); }
  bool end_array() { return close(Kind::list); }

  bool key(const std::string& name) {
    Container& object = open_.back();
    const auto [entry, is_new] = object.positions.emplace(name, object.items.keys.size());
    if (is_new) object.items.keys.push_back(Value::of_string(name, Origin::user));
    object.next = entry->second;
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/, const std::exception& /*error*/) {
    fail("the JSON of {} is invalid at byte {}", what_, position);
  }

 private:
  struct Container {
    Items items;
    std::map<std::string, size_t> positions;
    size_t next = 0;
  };

  bool add(Value value) {
    Container& parent = open_.back();
    if (parent.next == parent.items.values.size()) parent.items.values.emplace_back();
    parent.items.values[parent.next++] = std::move(value);
    return true;
  }

  bool open() {
    if (open_.size() > max_nesting) fail("the JSON of {} is nested deeper than {} levels", what_, max_nesting);
    open_.emplace_back();
    return true;
  }

  bool close(Kind kind) {
    Value value(std::move(open_.back().items), kind);
    open_.pop_back();
    return add(std::move(value));
  }

  std::string_view what_;
  std::vector<Container> open_{1};
};

}  // namespace

Value from_json(std::string_view json, std::string_view what) {
  if (json.size() > max_text_bytes) fail("the JSON of {} is longer than {}", what, human_bytes(max_text_bytes));
  ValueBuilder builder(what);
  nlohmann::json::sax_parse(json, &builder);
  return builder.result();
}

}  // namespace silt::jinja
