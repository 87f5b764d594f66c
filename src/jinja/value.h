// The values of a template, which behave as Python's do inside Jinja's sandbox.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "jinja/text.h"

namespace silt::jinja {

enum class Kind : uint8_t {
  undefined,
  none,
  boolean,
  integer,
  real,
  long_integer,  // from JSON and beyond 64 bits: it can only be printed
  string,
  markup,  // a string marked `safe`, which escapes what is added to it
  list,
  tuple,
  range,
  view,       // a dict's keys, values or items
  generator,  // from filters such as `select`: always true, without a length, and read once
  dict,
  name_space,
  method,  // named but not called, as `items` is in `schema.items`
  function,
  macro,
  loop,
};

class Value;
struct Items;
using Values = std::vector<Value, Metered<Value>>;

// Immutable but for namespaces, and cheap to copy.
class Value {
 public:
  Value() = default;
  explicit Value(Text content, Kind kind = Kind::string);
  explicit Value(Values values, Kind kind = Kind::list);
  explicit Value(Items items, Kind kind = Kind::dict);

  static Value none() { return {Kind::none, 0}; }
  static Value of_boolean(bool flag) { return {Kind::boolean, flag}; }
  static Value of_integer(int64_t number) { return {Kind::integer, number}; }
  static Value of_real(double number);
  static Value of_string(std::string_view bytes, Origin origin = Origin::source) { return Value(Text(bytes, origin)); }
  // Refers to an object that outlives the value. An undefined value may refer to its name, a std::string.
  static Value refer(Kind kind, const void* object);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_integer() const { return is(Kind::boolean) || is(Kind::integer); }
  bool is_number() const { return is_integer() || is(Kind::real); }
  bool is_string() const { return is(Kind::string) || is(Kind::markup); }
  bool is_indexed() const { return kind_ >= Kind::list && kind_ <= Kind::range; }
  bool has_items() const { return kind_ >= Kind::list && kind_ <= Kind::dict; }

  // Each fails for a value of another kind.
  int64_t integer() const;
  double real() const;
  std::string_view bytes() const;
  const Text& plain_text() const;  // not markup
  const Items& dict() const;

  // Unchecked.
  template <class T>
  const T& as() const {
    return *static_cast<const T*>(object_.get());
  }
  const Items& items() const { return as<Items>(); }

  std::string describe() const;  // "a list", for messages

 private:
  Value(Kind kind, int64_t bits) : kind_(kind), bits_(bits) {}

  Kind kind_ = Kind::undefined;
  int64_t bits_ = 0;
  std::shared_ptr<const void> object_;
};

// The content of a sequence, or with `keys` that of a dict or namespace, in the order of insertion.
struct Items {
  Values values;
  Values keys;
  int depth = 1;
  mutable bool consumed = false;  // a generator's

  const Value* find(const Value& key) const;
  const Value* find(std::string_view key) const;
  void set(const Value& key, Value value);
  void set(std::string_view key, Value value) { set(Value::of_string(key), std::move(value)); }
};

bool truthy(const Value& value);
bool equal(const Value& left, const Value& right);
bool less(const Value& left, const Value& right);
bool contains(const Value& container, const Value& item);
size_t length(const Value& value);

// What a `for` would visit, as a value that has items.
Value iterate(const Value& value);

// `object.name` and `object[key]`. Each falls back on the other, and then on an undefined value.
Value attribute(const Value& object, std::string_view name);
Value subscript(const Value& object, const Value& key);
Value slice(const Value& object, const Value& start, const Value& stop, const Value& step);

enum class Operator : uint8_t { add, subtract, multiply, divide, floor_divide, modulo };

Value calculate(Operator operation, const Value& left, const Value& right);

// Python's str().
void print(Text& output, const Value& value);
Text print(const Value& value);

}  // namespace silt::jinja
