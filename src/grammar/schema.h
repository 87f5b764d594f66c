// A JSON Schema of any draft from 4 to 2020-12, read into a graph of nodes, and a validator for it.
// schema.cpp reads it; validation.cpp checks values.
#pragma once

#include <algorithm>
#include <deque>
#include <utility>

#include "formats/json_value.h"
#include "grammar/numbers.h"
#include "grammar/pattern.h"

namespace silt {

// JSON's types as bits. A number is either an integer or a fraction.
namespace json_types {
inline constexpr unsigned null = 1, boolean = 2, integer = 4, fraction = 8, string = 16, array = 32, object = 64;
inline constexpr unsigned number = integer | fraction, all = 127;

unsigned of(const JsonValue& value);
}  // namespace json_types

// Equal for values that JSON Schema takes as equal, such as 1 and 1.0.
std::string canonical_text(const JsonValue& value);

struct CountRange {
  int min = 0;
  int max = Grammar::unbounded;

  bool has(size_t count) const { return std::cmp_greater_equal(count, min) && std::cmp_less_equal(count, max); }
  bool is_empty() const { return min > max; }
  void narrow(const CountRange& other) { *this = {std::max(min, other.min), std::min(max, other.max)}; }
};

// One subschema. A keyword that is missing has its neutral value.
struct SchemaNode {
  using Link = const SchemaNode*;

  int keywords = 0;  // that constrain a value
  unsigned types = json_types::all;
  std::optional<std::map<std::string, const JsonValue*>> values;  // by their canonical text

  NumberRange range;
  std::optional<Decimal> step;

  CountRange length;
  const Pattern* pattern = nullptr;
  const Pattern* format = nullptr;
  bool is_regex = false;  // the one format that no pattern describes

  CountRange item_count;
  std::vector<Link> first_items;
  Link other_items = nullptr;
  Link unevaluated_items = nullptr;
  Link contains = nullptr;
  CountRange contains_count{.min = 1};
  bool has_unique_items = false;

  CountRange key_count;
  std::optional<std::vector<std::string_view>> listed_keys;  // those of `properties`, in order
  std::map<std::string_view, Link> properties;
  std::vector<std::pair<const Pattern*, Link>> pattern_properties;
  Link other_properties = nullptr;
  Link unevaluated_properties = nullptr;
  Link key_schema = nullptr;
  std::vector<std::string_view> required;
  std::vector<std::pair<std::string_view, Link>> dependencies;  // of the object, if it has the key

  std::vector<Link> all_of;  // with the target of a $ref
  std::vector<Link> any_of;
  std::vector<Link> one_of;
  Link negation = nullptr;
  Link condition = nullptr;
  Link if_met = nullptr;
  Link if_not_met = nullptr;
};

class Schema {
 public:
  static constexpr size_t max_bytes = 500'000;
  static constexpr size_t max_properties = 2000;  // of one object

  // Fails, naming the cause, for a schema that is malformed or past the limits.
  explicit Schema(JsonValue source);
  Schema(const Schema&) = delete;
  Schema& operator=(const Schema&) = delete;

  const SchemaNode& root() const { return nodes_.front(); }

  // Where and by which keyword the value does not fit, if it does not.
  std::optional<std::string> find_fault(const JsonValue& value);

  bool allows(const SchemaNode& node, const JsonValue& value);
  bool is_found(const Pattern& pattern, std::string_view text);

  // Validation and the expansion of combinations share a budget that grows with the size of the schema and of the
  // values that find_fault() gets. Fails when it runs out.
  void spend(size_t steps);
  bool has_spent_half() const { return 2 * spent_ > budget_; }

 private:
  class Reader;
  class Validator;

  JsonValue source_;
  std::deque<SchemaNode> nodes_;
  std::map<std::string, Pattern> patterns_;
  Grammar grammar_;  // for the patterns
  size_t budget_ = 0;
  size_t spent_ = 0;
};

}  // namespace silt
