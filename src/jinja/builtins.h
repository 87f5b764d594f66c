// The filters, tests, methods and functions that a template can call. One that is not supported fails by name.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "jinja/value.h"

namespace silt::jinja {

struct Arguments {
  std::span<const Value> values;
  std::span<const std::string> keywords;  // of the last values

  size_t positional_count() const { return values.size() - keywords.size(); }

  // The value of each parameter, or null. Fails for an argument that fits none.
  void bind(std::span<const std::string_view> names, std::span<const Value*> bound) const;

  template <class... Names>
  std::array<const Value*, sizeof...(Names)> bind_to(const Names&... names) const {
    std::array<const Value*, sizeof...(Names)> bound{};
    bind(std::array<std::string_view, sizeof...(Names)>{names...}, bound);
    return bound;
  }

  const Value& only() const;  // fails unless there is exactly one
};

// For the results of Arguments::bind. An argument of none counts as not given.
const Value& required(const Value* argument);
bool given(const Value* argument);
std::optional<std::string_view> optional_bytes(const Value* argument);

template <class Result>
struct Builtin {
  std::string_view name;
  Result (*call)(const Value& self, const Arguments& arguments);
};

template <class Result>
const Builtin<Result>* find_builtin(std::span<const Builtin<Result>> table, std::string_view name) {
  for (const Builtin<Result>& entry : table) {
    if (entry.name == name) return &entry;
  }
  return nullptr;
}

Value apply_filter(std::string_view name, const Value& input, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& input, const Arguments& arguments);
Value call_method(std::string_view name, const Value& object, const Arguments& arguments);

// A global function, which refers to a Builtin<Value>, or else an undefined value. `namespace` gives a value of kind
// dict, which its caller turns into a namespace.
Value find_function(std::string_view name);

// While it lives, `strftime_now` on this thread sees that time in UTC, if there is one, and not the local time.
class FixedTime {
 public:
  explicit FixedTime(std::optional<int64_t> unix_seconds);
  FixedTime(const FixedTime&) = delete;
  FixedTime& operator=(const FixedTime&) = delete;
  ~FixedTime();
};

// A dict's (key, value) tuples.
Values pairs_of(const Items& dict);

}  // namespace silt::jinja
