// The half of Schema that checks values.
#include <set>

#include "base/error.h"
#include "grammar/schema.h"
#include "text/characters.h"

namespace silt {
namespace {

using Members = std::map<std::string_view, const JsonValue*>;

// Of a key that is repeated, the last value counts.
Members members_of(const JsonValue& object) {
  Members members;
  for (const auto& [key, value] : object.members()) members[key] = &value;
  return members;
}

}  // namespace

unsigned json_types::of(const JsonValue& value) {
  if (value.is(JsonValue::Kind::number)) return Decimal::parse(value.dump()).decimals() == 0 ? integer : fraction;
  return std::array{null, boolean, number, string, array, object}[static_cast<size_t>(value.kind())];
}

std::string canonical_text(const JsonValue& value) {
  if (value.is(JsonValue::Kind::number)) return Decimal::parse(value.dump()).scientific();
  if (!value.is(JsonValue::Kind::array) && !value.is(JsonValue::Kind::object)) return value.dump();
  std::string parts;
  for (const JsonValue& item : value.items()) parts += canonical_text(item) + ",";
  for (const auto& [key, member] : members_of(value)) parts += JsonValue(key).dump() + canonical_text(*member) + ",";
  return value.is(JsonValue::Kind::array) ? "[" + parts + "]" : "{" + parts + "}";
}

class Schema::Validator {
 public:
  struct Fault {
    const char* keyword;
    std::string path;  // a JSON pointer
  };
  using Verdict = std::optional<Fault>;

  explicit Validator(Schema& schema) : schema_(schema) {}

  Verdict check(SchemaNode::Link node, const JsonValue& value) {
    schema_.spend(2);
    if (!node || node->keywords == 0) return {};
    if (value.items().empty() && value.members().empty()) return check_anew(*node, value);
    // Memoised, since the branches of a recursive schema would check a nested value exponentially often.
    if (const auto known = verdicts_.find({node, &value}); known != verdicts_.end()) return known->second;
    return verdicts_[{node, &value}] = check_anew(*node, value);
  }

 private:
  using Link = SchemaNode::Link;

  static Verdict within(std::string_view step, Verdict verdict) {
    if (verdict) verdict->path = text("/{}{}", printable(step), verdict->path);
    return verdict;
  }

  bool fits(Link node, const JsonValue& value) { return !check(node, value); }

  Verdict check_anew(const SchemaNode& node, const JsonValue& value) {
    if ((node.types & json_types::of(value)) == 0) return Fault{node.types == 0 ? "false" : "type"};
    if (node.values) {
      const std::string canonical = canonical_text(value);
      schema_.spend(canonical.size() / 8);
      if (!node.values->contains(canonical)) return Fault{"enum"};
    }
    Verdict verdict;
    if (value.is(JsonValue::Kind::number)) verdict = check_number(node, Decimal::parse(value.dump()));
    if (value.is(JsonValue::Kind::string)) verdict = check_string(node, value.string());
    if (value.is(JsonValue::Kind::array)) verdict = check_array(node, value);
    if (value.is(JsonValue::Kind::object)) verdict = check_object(node, value);
    return verdict ? verdict : check_combinations(node, value);
  }

  static Verdict check_number(const SchemaNode& node, const Decimal& number) {
    if (node.range.is_above(number)) return Fault{node.range.low->is_exclusive ? "exclusiveMinimum" : "minimum"};
    if (node.range.is_below(number)) return Fault{node.range.high->is_exclusive ? "exclusiveMaximum" : "maximum"};
    if (node.step && !number.is_multiple_of(*node.step)) return Fault{"multipleOf"};
    return {};
  }

  static Verdict check_count(const CountRange& range, size_t count, const char* min, const char* max) {
    if (range.has(count)) return {};
    return Fault{std::cmp_less(count, range.min) ? min : max};
  }

  Verdict check_string(const SchemaNode& node, std::string_view string) {
    schema_.spend(string.size() / 64);
    const size_t length = string.size() - std::ranges::count_if(string, is_continuation_byte);
    if (node.pattern && !schema_.is_found(*node.pattern, string)) return Fault{"pattern"};
    if (node.format && !schema_.is_found(*node.format, string)) return Fault{"format"};
    if (node.is_regex && !Pcre::compile(string)) return Fault{"format"};
    return check_count(node.length, length, "minLength", "maxLength");
  }

  Verdict check_array(const SchemaNode& node, const JsonValue& array) {
    const std::vector<JsonValue>& items = array.items();
    std::set<std::string> seen;
    size_t contained = 0;
    for (size_t index = 0; index < items.size(); ++index) {
      const JsonValue& item = items[index];
      Verdict verdict = check(index < node.first_items.size() ? node.first_items[index] : node.other_items, item);
      if (!verdict && node.has_unique_items) {
        const auto [canonical, is_new] = seen.insert(canonical_text(item));
        schema_.spend(canonical->size() / 8);
        if (!is_new) verdict = Fault{"uniqueItems"};
      }
      const auto evaluates = [&](const SchemaNode& part) {
        return index < part.first_items.size() || part.other_items || (part.unevaluated_items && &part != &node) ||
               (part.contains && fits(part.contains, item));
      };
      if (!verdict && node.unevaluated_items && !is_evaluated(&node, array, evaluates)) {
        verdict = check(node.unevaluated_items, item);
      }
      if (verdict) return within(std::to_string(index), verdict);
      contained += node.contains && fits(node.contains, item) ? 1 : 0;
    }
    if (node.contains && !node.contains_count.has(contained)) return Fault{"contains"};
    return check_count(node.item_count, items.size(), "minItems", "maxItems");
  }

  Verdict check_object(const SchemaNode& node, const JsonValue& object) {
    schema_.spend(object.members().size() + node.required.size() + node.dependencies.size());
    const Members members = members_of(object);
    for (const std::string_view key : node.required) {
      if (!members.contains(key)) return within(key, Fault{"required"});
    }
    for (const auto& [key, value] : members) {
      if (Verdict verdict = check_member(node, object, key, *value)) return within(key, verdict);
    }
    for (const auto& [key, dependency] : node.dependencies) {
      if (members.contains(key) && !fits(dependency, object)) return within(key, Fault{"dependencies"});
    }
    return check_count(node.key_count, members.size(), "minProperties", "maxProperties");
  }

  Verdict check_member(const SchemaNode& node, const JsonValue& object, std::string_view key, const JsonValue& value) {
    if (node.key_schema && !fits(node.key_schema, JsonValue(key))) return Fault{"propertyNames"};
    std::vector<Link> parts;
    if (const auto listed = node.properties.find(key); listed != node.properties.end()) parts.push_back(listed->second);
    for (const auto& [pattern, part] : node.pattern_properties) {
      if (schema_.is_found(*pattern, key)) parts.push_back(part);
    }
    if (parts.empty() && node.other_properties) {
      if (node.other_properties->types == 0) return Fault{"additionalProperties"};
      parts.push_back(node.other_properties);
    }
    for (const Link part : parts) {
      if (Verdict verdict = check(part, value)) return verdict;
    }
    const auto evaluates = [&](const SchemaNode& part) {
      return part.properties.contains(key) || part.other_properties ||
             (part.unevaluated_properties && &part != &node) ||
             std::ranges::any_of(part.pattern_properties,
                                 [&](const auto& each) { return schema_.is_found(*each.first, key); });
    };
    if (node.unevaluated_properties && !is_evaluated(&node, object, evaluates) &&
        !fits(node.unevaluated_properties, value)) {
      return Fault{"unevaluatedProperties"};
    }
    return {};
  }

  // Whether `evaluates` holds for the node, or for a subschema of it that applies to the same value and that it fits.
  bool is_evaluated(Link node, const JsonValue& value, const std::function<bool(const SchemaNode&)>& evaluates) {
    if (evaluates(*node)) return true;
    std::vector<Link> parts;
    for (const auto* list : {&node->all_of, &node->any_of, &node->one_of})
      parts.insert(parts.end(), list->begin(), list->end());
    if (node->condition)
      parts.insert(parts.end(), {node->condition, fits(node->condition, value) ? node->if_met : node->if_not_met});
    for (const auto& [key, dependency] : node->dependencies) parts.push_back(value.find(key) ? dependency : nullptr);
    return std::ranges::any_of(
        parts, [&](Link part) { return fits(part, value) && part && is_evaluated(part, value, evaluates); });
  }

  Verdict check_combinations(const SchemaNode& node, const JsonValue& value) {
    std::optional<std::string> canonical;  // made once, for a long list of constants
    const auto is_met = [&](Link part) {
      if (part->values && !canonical) canonical = canonical_text(value);
      return (!part->values || part->values->contains(*canonical)) && fits(part, value);
    };
    schema_.spend((node.any_of.size() + node.one_of.size()) / 4);
    for (const Link part : node.all_of) {
      if (Verdict verdict = check(part, value)) return verdict;
    }
    if (!node.any_of.empty() && std::ranges::none_of(node.any_of, is_met)) return Fault{"anyOf"};
    if (!node.one_of.empty() && std::ranges::count_if(node.one_of, is_met) != 1) return Fault{"oneOf"};
    if (node.negation && is_met(node.negation)) return Fault{"not"};
    return node.condition ? check(is_met(node.condition) ? node.if_met : node.if_not_met, value) : Verdict();
  }

  Schema& schema_;
  std::map<std::pair<Link, const JsonValue*>, Verdict> verdicts_;
};

std::optional<std::string> Schema::find_fault(const JsonValue& value) {
  budget_ += 10'000 + 200 * value.dump().size();
  const Validator::Verdict verdict = Validator(*this).check(&root(), value);
  if (!verdict) return {};
  return text("{} breaks '{}'", verdict->path.empty() ? "the value" : verdict->path, verdict->keyword);
}

bool Schema::allows(const SchemaNode& node, const JsonValue& value) { return !Validator(*this).check(&node, value); }

bool Schema::is_found(const Pattern& pattern, std::string_view text) {
  const size_t before = grammar_.work();
  const bool found = pattern.is_found_in(grammar_, text);
  spend(1 + text.size() / 8 + (grammar_.work() - before) / 64);
  return found;
}

}  // namespace silt
