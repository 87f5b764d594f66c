#include "jinja/value.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "base/error.h"
#include "text/characters.h"

namespace silt::jinja {
namespace {

// Python's methods hide a dict's keys of the same name. The sandbox makes those that would modify it undefined.
constexpr std::string_view dict_methods = " copy fromkeys get items keys values ";
constexpr std::string_view dict_modifiers = " clear pop popitem setdefault update ";
constexpr std::string_view sequence_methods = " count index ";
constexpr std::string_view string_methods =
    " capitalize casefold center count encode endswith expandtabs find format format_map index isalnum isalpha isascii"
    " isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle isupper join ljust lower lstrip"
    " maketrans partition removeprefix removesuffix replace rfind rindex rjust rpartition rsplit rstrip split"
    " splitlines startswith strip swapcase title translate upper zfill ";

bool listed(std::string_view names, std::string_view name) {
  if (name.empty() || name.find(' ') != std::string_view::npos) return false;
  for (size_t at = names.find(name); at != std::string_view::npos; at = names.find(name, at + 1)) {
    if (names[at - 1] == ' ' && names[at + name.size()] == ' ') return true;
  }
  return false;
}

// Macros and loops refer to the interpreter's stack, so they may not be kept.
void check_storable(const Value& value) {
  if (value.is(Kind::macro) || value.is(Kind::loop)) fail("storing {} is not supported", value.describe());
}

bool hashable(const Value& value) {
  Budget::spend(1);
  if (value.is(Kind::tuple)) return std::ranges::all_of(value.items().values, hashable);
  return !value.is(Kind::list) && !value.is(Kind::dict) && !value.is(Kind::view);
}

bool equal_dicts(const Items& left, const Items& right) {
  if (left.keys.size() != right.keys.size()) return false;
  for (size_t index = 0; index < left.keys.size(); ++index) {
    const Value* other = right.find(left.keys[index]);
    if (!other || !equal(left.values[index], *other)) return false;
  }
  return true;
}

size_t character_offset(std::string_view bytes, int64_t index) {
  size_t at = 0;
  for (; index > 0; --index) at += character_at(bytes, at).size;
  return at;
}

Value characters(const Text& input, int64_t first, int64_t count, Kind kind) {
  Budget::scan(4 * input.size());
  const size_t begin = character_offset(input.bytes(), first);
  return Value(input.part(begin, begin + character_offset(input.bytes().substr(begin), count)), kind);
}

}  // namespace

Value::Value(Text content, Kind kind)
    : kind_(kind), object_(std::allocate_shared<Text>(Metered<Text>(), std::move(content))) {}

Value::Value(Values values, Kind kind) : Value(Items{.values = std::move(values)}, kind) {}

Value::Value(Items items, Kind kind) : kind_(kind) {
  for (const Values* part : {&items.keys, &items.values}) {
    Budget::spend(part->size());
    for (const Value& item : *part) {
      check_storable(item);
      if (item.has_items()) items.depth = std::max(items.depth, item.items().depth + 1);
    }
  }
  if (items.depth > max_nesting) fail("data is nested deeper than {} levels", max_nesting);
  object_ = std::allocate_shared<Items>(Metered<Items>(), std::move(items));
}

Value Value::of_real(double number) { return {Kind::real, std::bit_cast<int64_t>(number)}; }

Value Value::refer(Kind kind, const void* object) {
  Value value(kind, 0);
  value.object_ = std::shared_ptr<const void>(std::shared_ptr<const void>(), object);
  return value;
}

int64_t Value::integer() const {
  if (!is_integer()) fail("expected an integer, not {}", describe());
  return bits_;
}

double Value::real() const {
  if (!is_number()) fail("expected a number, not {}", describe());
  return is(Kind::real) ? std::bit_cast<double>(bits_) : static_cast<double>(bits_);
}

std::string_view Value::bytes() const { return is(Kind::markup) ? as<Text>().bytes() : plain_text().bytes(); }

const Text& Value::plain_text() const {
  if (!is(Kind::string)) fail("expected a plain string, not {}", describe());
  return as<Text>();
}

const Items& Value::dict() const {
  if (!is(Kind::dict)) fail("expected a dict, not {}", describe());
  return items();
}

std::string Value::describe() const {
  static constexpr std::array<const char*, static_cast<size_t>(Kind::loop) + 1> names = {"an undefined value",
                                                                                         "none",
                                                                                         "a boolean",
                                                                                         "an integer",
                                                                                         "a float",
                                                                                         "an integer beyond 64 bits",
                                                                                         "a string",
                                                                                         "a string marked safe",
                                                                                         "a list",
                                                                                         "a tuple",
                                                                                         "a range",
                                                                                         "a view of a dict",
                                                                                         "a generator",
                                                                                         "a dict",
                                                                                         "a namespace",
                                                                                         "a method",
                                                                                         "a function",
                                                                                         "a macro",
                                                                                         "a loop"};
  if (is(Kind::undefined) && object_) return text("the undefined '{}'", as<std::string>());
  return names[static_cast<size_t>(kind_)];
}

const Value* Items::find(const Value& key) const {
  if (!hashable(key)) fail("{} cannot be a key", key.describe());
  const auto found = std::ranges::find_if(keys, [&](const Value& other) { return equal(key, other); });
  return found == keys.end() ? nullptr : &values[found - keys.begin()];
}

const Value* Items::find(std::string_view key) const {
  Budget::scan(keys.size() * (key.size() + sizeof(Value)));
  const auto found =
      std::ranges::find_if(keys, [&](const Value& other) { return other.is_string() && other.bytes() == key; });
  return found == keys.end() ? nullptr : &values[found - keys.begin()];
}

void Items::set(const Value& key, Value value) {
  check_storable(value);
  if (const Value* present = find(key)) {
    values[present - values.data()] = std::move(value);
  } else {
    keys.push_back(key);
    values.push_back(std::move(value));
  }
}

bool truthy(const Value& value) {
  if (value.is_number()) return value.real() != 0;
  if (value.is_string()) return !value.bytes().empty();
  if (value.has_items()) return value.is(Kind::generator) || !value.items().values.empty();
  return !value.is(Kind::undefined) && !value.is(Kind::none);
}

bool equal(const Value& left, const Value& right) {
  Budget::spend(1);
  if (left.is_string() && right.is_string()) {
    Budget::scan(std::min(left.bytes().size(), right.bytes().size()));
    return left.bytes() == right.bytes();
  }
  if (left.is_integer() && right.is_integer()) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) return left.real() == right.real();
  if (left.kind() != right.kind()) return false;
  if (left.is_indexed()) return std::ranges::equal(left.items().values, right.items().values, equal);
  if (left.is(Kind::dict)) return equal_dicts(left.items(), right.items());
  if (left.is(Kind::undefined) || left.is(Kind::none)) return true;
  fail("comparing {} is not supported", left.describe());
}

bool less(const Value& left, const Value& right) {
  Budget::scan(left.is_string() ? left.bytes().size() : 0);
  if (left.is_string() && right.is_string()) return left.bytes() < right.bytes();
  if (left.is_integer() && right.is_integer()) return left.integer() < right.integer();
  if (left.is_number() && right.is_number()) return left.real() < right.real();
  if (left.kind() != right.kind() || !(left.is(Kind::list) || left.is(Kind::tuple))) {
    fail("cannot order {} and {}", left.describe(), right.describe());
  }
  const auto [ours, theirs] = std::ranges::mismatch(left.items().values, right.items().values, equal);
  return theirs != right.items().values.end() && (ours == left.items().values.end() || less(*ours, *theirs));
}

bool contains(const Value& container, const Value& item) {
  if (container.is_string()) return find(container.bytes(), item.bytes()) != std::string_view::npos;
  if (container.is(Kind::dict)) return container.items().find(item) != nullptr;
  const Value all = iterate(container);
  return std::ranges::any_of(all.items().values, [&](const Value& other) { return equal(item, other); });
}

size_t length(const Value& value) {
  if (value.is_string()) return count_characters(value.bytes());
  if (value.is(Kind::undefined)) return 0;
  if (!value.has_items() || value.is(Kind::generator)) fail("{} has no length", value.describe());
  return value.items().values.size();
}

Value iterate(const Value& value) {
  if (value.is(Kind::undefined)) return Value(Values());
  if (value.is(Kind::dict)) return Value(value.items().keys);
  if (value.is(Kind::generator) && std::exchange(value.items().consumed, true)) {
    fail("reading a generator twice is not supported; add |list");
  }
  if (value.has_items()) return value;
  if (!value.is_string()) fail("cannot iterate over {}", value.describe());
  Values letters;
  for (size_t at = 0, end = 0; at < value.bytes().size(); at = end) {
    end += character_at(value.bytes(), at).size;
    letters.emplace_back(value.as<Text>().part(at, end));
  }
  return Value(std::move(letters));
}

Value attribute(const Value& object, std::string_view name) {
  if (object.is(Kind::undefined) || object.is(Kind::macro) || object.is(Kind::loop)) {
    fail("cannot read '{}' of {}", name, object.describe());
  }
  const bool is_dict = object.is(Kind::dict);
  if (is_dict && listed(dict_modifiers, name)) return {};
  if ((is_dict && listed(dict_methods, name)) || (object.is_string() && listed(string_methods, name)) ||
      (object.is_indexed() && listed(sequence_methods, name))) {
    return Value::refer(Kind::method, nullptr);
  }
  const Value* found = is_dict || object.is(Kind::name_space) ? object.items().find(name) : nullptr;
  return found ? *found : Value();
}

Value subscript(const Value& object, const Value& key) {
  if (object.is(Kind::undefined)) fail("cannot index {}", object.describe());
  if (object.is(Kind::dict) && hashable(key)) {
    if (const Value* found = object.items().find(key)) return *found;
  }
  if (key.is_string()) return attribute(object, key.bytes());
  if (!key.is_integer() || !(object.is_string() || object.is_indexed())) return {};
  const auto size = static_cast<int64_t>(length(object));
  const int64_t index = key.integer() < 0 ? key.integer() + size : key.integer();
  if (index < 0 || index >= size) return {};
  return object.is_string() ? characters(object.as<Text>(), index, 1, object.kind()) : object.items().values[index];
}

Value slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!object.is_string() && !object.is_indexed()) fail("cannot slice {}", object.describe());
  const auto size = static_cast<int64_t>(length(object));
  const int64_t stride = step.is(Kind::none) ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  if (stride == 0) fail("the step of a slice is zero");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const auto position = [&](const Value& bound, bool low) {
    if (bound.is(Kind::none)) return low ? lowest : lowest + size;
    return std::clamp(bound.integer() < 0 ? bound.integer() + size : bound.integer(), lowest, lowest + size);
  };
  const int64_t first = position(start, stride > 0);
  const int64_t last = position(stop, stride < 0);
  if (object.is_string() && stride == 1) return characters(object.as<Text>(), first, last - first, object.kind());
  const Value all = iterate(object);
  Values picked;
  for (int64_t at = first; stride > 0 ? at < last : at > last; at += stride) picked.push_back(all.items().values[at]);
  if (!object.is_string()) return Value(std::move(picked), object.kind());
  Text joined;
  for (const Value& letter : picked) print(joined, letter);
  return Value(std::move(joined), object.kind());
}

}  // namespace silt::jinja
