// Arguments, tests, methods and global functions.
#include "jinja/builtins.h"

#include <algorithm>
#include <ctime>

#include "base/error.h"

namespace silt::jinja {
namespace {

constexpr size_t max_range = 100'000;  // as in Jinja's sandbox

thread_local std::optional<int64_t> fixed_time;

using Self = const Value&;
using With = const Arguments&;

template <Kind... kinds>
bool is_one_of(Self self, With arguments) {
  arguments.bind_to();
  return (self.is(kinds) || ...);
}

bool is_equal(Self self, With arguments) { return equal(self, arguments.only()); }
bool is_less(Self self, With arguments) { return less(self, arguments.only()); }
bool is_greater(Self self, With arguments) { return less(arguments.only(), self); }
bool is_in(Self self, With arguments) { return contains(arguments.only(), self); }

template <bool (*test)(Self, With)>
bool is_not(Self self, With arguments) {
  return !test(self, arguments);
}

bool has_remainder(Self self, Self divisor, int64_t remainder) {
  return calculate(Operator::modulo, self, divisor).integer() == remainder;
}

bool is_same(Self self, With arguments) {
  const Value& other = arguments.only();
  if (!other.is(Kind::boolean) && !other.is(Kind::none)) fail("'sameas' is supported for true, false and none only");
  return self.kind() == other.kind() && equal(self, other);
}

constexpr auto tests = std::to_array<Builtin<bool>>({
    {"==", is_equal},
    {"!=", is_not<is_equal>},
    {"defined", is_not<is_one_of<Kind::undefined>>},
    {"undefined", is_one_of<Kind::undefined>},
    {"none", is_one_of<Kind::none>},
    {"string", is_one_of<Kind::string, Kind::markup>},
    {"in", is_in},
    {"not in", is_not<is_in>},
    {"<", is_less},
    {">", is_greater},
    {"<=", is_not<is_greater>},
    {">=", is_not<is_less>},
    {"eq", is_equal},
    {"equalto", is_equal},
    {"ne", is_not<is_equal>},
    {"lt", is_less},
    {"gt", is_greater},
    {"le", is_not<is_greater>},
    {"ge", is_not<is_less>},
    {"sameas", is_same},
    {"mapping", is_one_of<Kind::dict>},
    {"boolean", is_one_of<Kind::boolean>},
    {"integer", is_one_of<Kind::integer, Kind::long_integer>},
    {"float", is_one_of<Kind::real>},
    {"number", is_one_of<Kind::boolean, Kind::integer, Kind::long_integer, Kind::real>},
    {"callable", is_one_of<Kind::undefined, Kind::method, Kind::function, Kind::macro, Kind::loop>},
    {"sequence",
     is_one_of<Kind::undefined, Kind::string, Kind::markup, Kind::list, Kind::tuple, Kind::range, Kind::dict>},
    {"iterable",
     [](Self self, With with) {
       return is_one_of<Kind::undefined, Kind::string, Kind::markup, Kind::loop>(self, with) || self.has_items();
     }},
    {"true", [](Self self, With with) { return is_one_of<Kind::boolean>(self, with) && truthy(self); }},
    {"false", [](Self self, With with) { return is_one_of<Kind::boolean>(self, with) && !truthy(self); }},
    {"even", [](Self self, With) { return has_remainder(self, Value::of_integer(2), 0); }},
    {"odd", [](Self self, With) { return has_remainder(self, Value::of_integer(2), 1); }},
    {"divisibleby", [](Self self, With with) { return has_remainder(self, with.only(), 0); }},
});

Value list_of(Texts parts) {
  Values values;
  for (Text& part : parts) values.emplace_back(std::move(part));
  return Value(std::move(values));
}

template <Side side>
Value strip_method(Self self, With arguments) {
  return Value(strip(self.plain_text(), side, optional_bytes(arguments.bind_to("")[0])));
}

template <Text (*change)(const Text&)>
Value case_method(Self self, With arguments) {
  arguments.bind_to();
  return Value(change(self.plain_text()));
}

template <Side side>
Value has_affix(Self self, With arguments) {
  const auto matches = [&](Self affix) {
    Budget::scan(affix.bytes().size());
    return side == Side::left ? self.bytes().starts_with(affix.bytes()) : self.bytes().ends_with(affix.bytes());
  };
  const Value& affix = arguments.only();
  return Value::of_boolean(affix.is(Kind::tuple) ? std::ranges::any_of(affix.items().values, matches) : matches(affix));
}

Value split_method(Self self, With arguments) {
  const auto [separator, limit] = arguments.bind_to("sep", "maxsplit");
  return list_of(split(self.plain_text(), optional_bytes(separator), limit ? limit->integer() : -1));
}

Value split_lines_method(Self self, With arguments) {
  arguments.bind_to();
  return list_of(split_lines(self.plain_text()));
}

Value replace_method(Self self, With arguments) {
  const auto [old, with, limit] = arguments.bind_to("", "", "");
  return Value(
      replace(self.plain_text(), required(old).bytes(), required(with).plain_text(), limit ? limit->integer() : -1));
}

Value find_method(Self self, With arguments) {
  const size_t at = find(self.bytes(), arguments.only().bytes());
  if (at == std::string_view::npos) return Value::of_integer(-1);
  return Value::of_integer(static_cast<int64_t>(count_characters(self.bytes().substr(0, at))));
}

Value join_method(Self self, With arguments) {
  const Text& separator = self.plain_text();
  const Value parts = iterate(arguments.only());
  Text joined;
  for (const Value& part : parts.items().values) {
    Budget::spend(1);
    if (&part != parts.items().values.data()) joined.append(separator);
    joined.append(part.plain_text());
  }
  return Value(std::move(joined));
}

Value format_method(Self self, With arguments) {
  const Texts pieces = split(self.plain_text(), "{}", -1);
  if (pieces.size() - 1 > arguments.positional_count()) fail("'format' has too few arguments");
  Text result;
  for (size_t index = 0; index < pieces.size(); ++index) {
    if (pieces[index].bytes().find_first_of("{}") != std::string_view::npos) fail("'format' supports only '{{}}'");
    if (index > 0) print(result, arguments.values[index - 1]);
    result.append(pieces[index]);
  }
  return Value(std::move(result));
}

Value get_method(Self self, With arguments) {
  const auto [key, fallback] = arguments.bind_to("", "");
  if (const Value* found = self.dict().find(required(key))) return *found;
  return fallback ? *fallback : Value::none();
}

Value view_of(Values values, With arguments) {
  arguments.bind_to();
  return Value(std::move(values), Kind::view);
}

constexpr auto methods = std::to_array<Builtin<Value>>({
    {"get", get_method},
    {"items", [](Self self, With with) { return view_of(pairs_of(self.dict()), with); }},
    {"keys", [](Self self, With with) { return view_of(self.dict().keys, with); }},
    {"values", [](Self self, With with) { return view_of(self.dict().values, with); }},
    {"startswith", has_affix<Side::left>},
    {"endswith", has_affix<Side::right>},
    {"strip", strip_method<Side::both>},
    {"lstrip", strip_method<Side::left>},
    {"rstrip", strip_method<Side::right>},
    {"split", split_method},
    {"splitlines", split_lines_method},
    {"replace", replace_method},
    {"find", find_method},
    {"join", join_method},
    {"format", format_method},
    {"upper", case_method<upper>},
    {"lower", case_method<lower>},
    {"capitalize", case_method<capitalize>},
});

Value range_function(Self /*unused*/, With arguments) {
  const auto [first, second, third] = arguments.bind_to("", "", "");
  const int64_t stop = second ? second->integer() : required(first).integer();
  const int64_t step = third ? third->integer() : 1;
  if (step == 0) fail("the step of a range is zero");
  Values numbers;
  for (int64_t at = second ? first->integer() : 0; step > 0 ? at < stop : at > stop;) {
    if (numbers.size() == max_range) fail("a range has more than {} items", max_range);
    numbers.push_back(Value::of_integer(at));
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return Value(std::move(numbers), Kind::range);
}

Value dict_function(Self /*unused*/, With arguments) {
  const size_t positional = arguments.positional_count();
  if (positional > 1) fail("too many arguments");
  Items items;
  if (positional == 1 && arguments.values[0].is(Kind::dict)) {
    items = arguments.values[0].items();
  } else if (positional == 1) {
    if (arguments.values[0].is(Kind::undefined)) fail("cannot make a dict of {}", arguments.values[0].describe());
    const Value pairs = iterate(arguments.values[0]);
    for (const Value& entry : pairs.items().values) {
      const Value pair = iterate(entry);
      if (pair.items().values.size() != 2) fail("a dict is made of pairs");
      items.set(pair.items().values[0], pair.items().values[1]);
    }
  }
  for (size_t index = 0; index < arguments.keywords.size(); ++index) {
    items.set(arguments.keywords[index], arguments.values[positional + index]);
  }
  return Value(std::move(items));
}

Value strftime_now(Self /*unused*/, With arguments) {
  constexpr std::string_view portable = "aAbBdeFHIjmMpSTuwyY%";
  const Text& pattern = arguments.only().plain_text();
  const std::time_t now = fixed_time.value_or(std::time(nullptr));
  std::tm local{};
  (fixed_time ? gmtime_r : localtime_r)(&now, &local);
  Text result;
  for (size_t at = 0, end = 1; at < pattern.size(); at = end++) {
    Budget::spend(1);
    if (pattern.bytes()[at] != '%') {
      result.append(pattern, at, end);
      continue;
    }
    end += pattern.bytes().substr(end).starts_with('-') ? 2 : 1;
    const std::string field(pattern.bytes().substr(at, end - at));
    if (end > pattern.size() || portable.find(field.back()) == std::string_view::npos)
      fail("this date format is not supported");
    std::array<char, 64> buffer{};
    result.append({buffer.data(), std::strftime(buffer.data(), buffer.size(), field.c_str(), &local)},
                  pattern.origin(at));
  }
  return Value(std::move(result));
}

constexpr auto functions = std::to_array<Builtin<Value>>({
    {"namespace", dict_function},
    {"dict", dict_function},
    {"range", range_function},
    {"strftime_now", strftime_now},
    {"raise_exception", [](Self, With with) -> Value { fail("{}", print(with.only()).bytes()); }},
});

}  // namespace

void Arguments::bind(std::span<const std::string_view> names, std::span<const Value*> bound) const {
  const size_t positional = positional_count();
  if (positional > names.size()) fail("too many arguments: at most {} are supported here", names.size());
  for (size_t index = 0; index < positional; ++index) bound[index] = &values[index];
  for (size_t index = 0; index < keywords.size(); ++index) {
    Budget::spend(names.size());
    const size_t place = std::ranges::find(names, keywords[index]) - names.begin();
    if (place == names.size() || bound[place]) fail("the argument '{}' is repeated or not supported", keywords[index]);
    bound[place] = &values[positional + index];
  }
}

const Value& Arguments::only() const { return required(bind_to("")[0]); }

const Value& required(const Value* argument) {
  if (!argument) fail("an argument is missing");
  return *argument;
}

bool given(const Value* argument) { return argument && !argument->is(Kind::none); }

std::optional<std::string_view> optional_bytes(const Value* argument) {
  return given(argument) ? std::optional(argument->bytes()) : std::nullopt;
}

bool apply_test(std::string_view name, const Value& input, const Arguments& arguments) {
  const auto* test = find_builtin<bool>(tests, name);
  if (!test) fail("the test '{}' is not supported", name);
  return test->call(input, arguments);
}

Value call_method(std::string_view name, const Value& object, const Arguments& arguments) {
  const auto* method = find_builtin<Value>(methods, name);
  if (!method) fail("the method '{}' of {} is not supported", name, object.describe());
  return method->call(object, arguments);
}

Value find_function(std::string_view name) {
  const auto* function = find_builtin<Value>(functions, name);
  return function ? Value::refer(Kind::function, function) : Value();
}

FixedTime::FixedTime(std::optional<int64_t> unix_seconds) { fixed_time = unix_seconds; }

FixedTime::~FixedTime() { fixed_time.reset(); }

Values pairs_of(const Items& dict) {
  Values pairs;
  for (size_t index = 0; index < dict.keys.size(); ++index) {
    pairs.emplace_back(Values{dict.keys[index], dict.values[index]}, Kind::tuple);
  }
  return pairs;
}

}  // namespace silt::jinja
