// Jinja's filters, and the `tojson` of transformers.
#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "jinja/builtins.h"
#include "jinja/json.h"

namespace silt::jinja {
namespace {

using Self = const Value&;
using With = const Arguments&;

bool is_set(const Value* flag) { return flag && truthy(*flag); }

// Refuses markup, which Jinja's string filters would keep safe.
Text as_text(Self value) { return value.is_string() ? value.plain_text() : print(value); }

Values items_of(Self value) {
  const Value all = iterate(value);
  Budget::spend(all.items().values.size());
  return all.items().values;
}

// Follows a path such as "function.name" or "0".
Value follow(Value item, const Value* path, const Value* fallback = nullptr) {
  if (!given(path)) return item;
  for (const Text& part : split(as_text(*path), ".", -1)) {
    const bool is_index = part.size() > 0 && part.bytes().find_first_not_of("0123456789") == std::string_view::npos;
    item = subscript(item, is_index ? from_json(part.bytes(), "an index") : Value(part));
    if (given(fallback) && item.is(Kind::undefined)) item = *fallback;
  }
  return item;
}

Value sort_key(Self item, const Value* path, const Value* case_sensitive) {
  const Value key = follow(item, path);
  return key.is_string() && !is_set(case_sensitive) ? Value(lower(key.as<Text>())) : key;
}

Value sorted(const Values& items, const Values& keys, bool reverse) {
  std::vector<size_t> order(items.size());
  for (size_t index = 0; index < order.size(); ++index) order[index] = index;
  std::ranges::stable_sort(order, [&](size_t left, size_t right) {
    return less(keys[reverse ? right : left], keys[reverse ? left : right]);
  });
  Values result;
  for (const size_t index : order) result.push_back(items[index]);
  return Value(std::move(result));
}

Value sort_filter(Self self, With arguments) {
  const auto [reverse, case_sensitive, path] = arguments.bind_to("reverse", "case_sensitive", "attribute");
  if (given(path) && find(print(*path).bytes(), ",") != std::string_view::npos) fail("'sort' supports one attribute");
  const Values items = items_of(self);
  Values keys;  // lists, as in Jinja, so that equal keys need no order
  for (const Value& item : items) keys.emplace_back(Values{sort_key(item, path, case_sensitive)});
  return sorted(items, keys, reverse && reverse->integer() != 0);
}

Value dictsort_filter(Self self, With arguments) {
  const auto [case_sensitive, by, reverse] = arguments.bind_to("case_sensitive", "by", "reverse");
  if (by && by->bytes() != "key" && by->bytes() != "value") fail("'dictsort' sorts by key or by value");
  Values keys;
  for (const Value& key : by && by->bytes() == "value" ? self.dict().values : self.dict().keys) {
    keys.push_back(sort_key(key, nullptr, case_sensitive));
  }
  return sorted(pairs_of(self.dict()), keys, reverse && reverse->integer() != 0);
}

template <bool largest>
Value extreme_filter(Self self, With arguments) {
  const auto [case_sensitive, path] = arguments.bind_to("case_sensitive", "attribute");
  Value best;
  std::optional<Value> best_key;
  for (const Value& item : items_of(self)) {
    Value key = sort_key(item, path, case_sensitive);
    if (best_key && !(largest ? less(*best_key, key) : less(key, *best_key))) continue;
    best = item;
    best_key = std::move(key);
  }
  return best;
}

Value unique_filter(Self self, With arguments) {
  const auto [case_sensitive, path] = arguments.bind_to("case_sensitive", "attribute");
  Items seen;
  for (const Value& item : items_of(self)) {
    const Value key = sort_key(item, path, case_sensitive);
    if (!seen.find(key)) seen.set(key, item);
  }
  return Value(std::move(seen.values), Kind::generator);
}

Arguments after(With arguments, size_t count) { return {arguments.values.subspan(count), arguments.keywords}; }

Value map_filter(Self self, With arguments) {
  Values items = truthy(self) ? items_of(self) : Values();
  for (Value& item : items) {
    if (arguments.positional_count() == 0) {
      const auto [path, fallback] = arguments.bind_to("attribute", "default");
      item = follow(item, &required(path), fallback);
    } else {
      if (arguments.values[0].bytes() == "map") fail("mapping 'map' is not supported");
      item = apply_filter(arguments.values[0].bytes(), item, after(arguments, 1));
    }
  }
  return Value(std::move(items), Kind::generator);
}

template <bool wanted, bool by_attribute>
Value select_filter(Self self, With arguments) {
  constexpr size_t test_at = by_attribute ? 1 : 0;
  if (by_attribute && arguments.positional_count() == 0) fail("the name of the attribute is missing");
  Values items = truthy(self) ? items_of(self) : Values();
  std::erase_if(items, [&](Self item) {
    const Value subject = follow(item, by_attribute ? arguments.values.data() : nullptr);
    if (arguments.positional_count() == test_at) return truthy(subject) != wanted;
    return apply_test(arguments.values[test_at].bytes(), subject, after(arguments, test_at + 1)) != wanted;
  });
  return Value(std::move(items), Kind::generator);
}

Value join_filter(Self self, With arguments) {
  const auto [separator, path] = arguments.bind_to("d", "attribute");
  const Text between = separator ? print(*separator) : Text();
  const Values items = items_of(self);
  Text joined;
  for (const Value& item : items) {
    if (&item != items.data()) joined.append(between);
    print(joined, follow(item, path));
  }
  return Value(std::move(joined));
}

Value default_filter(Self self, With arguments) {
  const auto [fallback, if_false] = arguments.bind_to("default_value", "boolean");
  if (!self.is(Kind::undefined) && (!is_set(if_false) || truthy(self))) return self;
  return fallback ? *fallback : Value(Text());
}

Value replace_filter(Self self, With arguments) {
  const auto [old, with, limit] = arguments.bind_to("old", "new", "count");
  return Value(
      replace(print(self), print(required(old)).bytes(), print(required(with)), given(limit) ? limit->integer() : -1));
}

Text indentation(Self width) {
  return print(width.is(Kind::string) ? width : calculate(Operator::multiply, Value::of_string(" "), width));
}

Value indent_filter(Self self, With arguments) {
  const auto [width, first, blank] = arguments.bind_to("width", "first", "blank");
  const Text prefix = indentation(width ? *width : Value::of_integer(4));
  Text input = self.plain_text();
  input.append("\n");
  const Texts lines = split_lines(input);
  Text result;
  for (const Text& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) result.append("\n");
    if (is_first ? is_set(first) : line.size() > 0 || is_set(blank)) result.append(prefix);
    result.append(line);
  }
  return Value(std::move(result));
}

Value tojson_filter(Self self, With arguments) {
  const auto [ensure_ascii, indent, separators, sort_keys] =
      arguments.bind_to("ensure_ascii", "indent", "separators", "sort_keys");
  JsonStyle style{.ensure_ascii = is_set(ensure_ascii), .sort_keys = is_set(sort_keys)};
  if (given(indent)) {
    style.indent = indentation(*indent);
    style.item_separator = Text(",");
  }
  if (given(separators)) {
    const Values pair = items_of(*separators);
    if (pair.size() != 2) fail("'tojson' takes two separators");
    style.item_separator = pair[0].plain_text();
    style.key_separator = pair[1].plain_text();
  }
  return Value(to_json(self, style));
}

Value int_filter(Self self, With arguments) {
  const auto [fallback] = arguments.bind_to("default");
  if (self.is_integer()) return Value::of_integer(self.integer());
  if (self.is(Kind::real) && std::abs(self.real()) < 0x1p63)
    return Value::of_integer(static_cast<int64_t>(self.real()));
  if (self.is(Kind::string)) {
    const Text digits = strip(self.plain_text(), Side::both, {});
    const std::string_view bytes = digits.bytes();
    int64_t number = 0;
    const auto [end, error] = std::from_chars(bytes.data(), bytes.data() + bytes.size(), number);
    if (error == std::errc() && end == bytes.data() + bytes.size()) return Value::of_integer(number);
    const auto may_be_digit = [](char byte) { return (byte >= '0' && byte <= '9') || (byte & 0x80) != 0; };
    if (std::ranges::any_of(bytes, may_be_digit)) fail("'int' supports only plain decimal digits");
  } else if (!self.is(Kind::none) && !self.has_items()) {
    fail("'int' does not support {}", self.describe());
  }
  return fallback ? *fallback : Value::of_integer(0);
}

Value float_filter(Self self, With arguments) {
  const auto [fallback] = arguments.bind_to("default");
  if (self.is_integer()) return Value::of_real(static_cast<double>(self.integer()));
  if (self.is(Kind::real)) return self;
  if (self.is(Kind::string)) {
    const std::string digits(strip(self.plain_text(), Side::both, {}).bytes());
    const auto is_unusual = [](char byte) { return byte == '_' || (byte & 0x80) != 0; };
    const auto is_digit = [](char byte) { return byte >= '0' && byte <= '9'; };
    if (std::ranges::any_of(digits, is_unusual) && std::ranges::any_of(digits, is_digit)) {
      fail("'float' supports only plain decimal digits");
    }
    char* end = nullptr;
    const double number = std::strtod(digits.c_str(), &end);
    const bool is_decimal = digits.find_first_of("xX(") == std::string::npos;
    if (!digits.empty() && is_decimal && end == digits.c_str() + digits.size()) return Value::of_real(number);
  } else if (!self.is(Kind::none) && !self.has_items()) {
    fail("'float' does not support {}", self.describe());
  }
  return fallback ? *fallback : Value::of_real(0);
}

Value abs_filter(Self self) {
  if (self.is(Kind::real)) return Value::of_real(std::abs(self.real()));
  if (!self.is_integer()) fail("'abs' does not support {}", self.describe());
  return calculate(Operator::multiply, self, Value::of_integer(self.integer() < 0 ? -1 : 1));
}

Value length_filter(Self self) { return Value::of_integer(static_cast<int64_t>(length(self))); }
Value list_filter(Self self) { return Value(items_of(self)); }
Value string_filter(Self self) { return self.is_string() ? self : Value(print(self)); }
Value safe_filter(Self self) { return Value(print(self), Kind::markup); }
Value items_filter(Self self) {
  return Value(self.is(Kind::undefined) ? Values() : pairs_of(self.dict()), Kind::generator);
}
Value first_filter(Self self) { return subscript(list_filter(self), Value::of_integer(0)); }

Value last_filter(Self self) {
  if (self.is(Kind::generator) || self.is(Kind::markup)) fail("'last' does not support {}", self.describe());
  return subscript(list_filter(self), Value::of_integer(-1));
}

Value reverse_filter(Self self) {
  if (self.is_string()) return slice(self, Value::none(), Value::none(), Value::of_integer(-1));
  Values items = items_of(self);
  std::ranges::reverse(items);
  return Value(std::move(items), self.is(Kind::generator) ? Kind::list : Kind::generator);
}

template <Text (*change)(const Text&)>
Value case_filter(Self self) {
  return Value(change(as_text(self)));
}

template <Value (*filter)(Self)>
Value without_arguments(Self self, With arguments) {
  arguments.bind_to();
  return filter(self);
}

constexpr auto filters = std::to_array<Builtin<Value>>({
    {"trim",
     [](Self self, With with) {
       return Value(strip(as_text(self), Side::both, optional_bytes(with.bind_to("chars")[0])));
     }},
    {"length", without_arguments<length_filter>},
    {"count", without_arguments<length_filter>},
    {"tojson", tojson_filter},
    {"default", default_filter},
    {"d", default_filter},
    {"string", without_arguments<string_filter>},
    {"safe", without_arguments<safe_filter>},
    {"int", int_filter},
    {"float", float_filter},
    {"abs", without_arguments<abs_filter>},
    {"list", without_arguments<list_filter>},
    {"items", without_arguments<items_filter>},
    {"first", without_arguments<first_filter>},
    {"last", without_arguments<last_filter>},
    {"reverse", without_arguments<reverse_filter>},
    {"upper", without_arguments<case_filter<upper>>},
    {"lower", without_arguments<case_filter<lower>>},
    {"capitalize", without_arguments<case_filter<capitalize>>},
    {"replace", replace_filter},
    {"indent", indent_filter},
    {"join", join_filter},
    {"map", map_filter},
    {"select", select_filter<true, false>},
    {"reject", select_filter<false, false>},
    {"selectattr", select_filter<true, true>},
    {"rejectattr", select_filter<false, true>},
    {"sort", sort_filter},
    {"dictsort", dictsort_filter},
    {"unique", unique_filter},
    {"min", extreme_filter<false>},
    {"max", extreme_filter<true>},
});

}  // namespace

Value apply_filter(std::string_view name, const Value& input, const Arguments& arguments) {
  const auto* filter = find_builtin<Value>(filters, name);
  if (!filter) fail("the filter '{}' is not supported", name);
  return filter->call(input, arguments);
}

}  // namespace silt::jinja
