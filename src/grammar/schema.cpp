#include "grammar/schema.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"

namespace silt {
namespace {

using Kind = JsonValue::Kind;

constexpr int deepest_combination = 32;
constexpr auto json_types =
    std::to_array<std::string_view>({"null", "boolean", "integer", "number", "string", "array", "object"});
constexpr auto combinations = std::to_array<std::string_view>({"$ref", "allOf", "anyOf", "oneOf"});
constexpr auto annotations = std::to_array<std::string_view>(
    {"$defs", "definitions", "title", "description", "default", "examples", "$comment", "$schema", "$id"});

template <class List, class Item>
bool holds(const List& list, const Item& item) {
  return std::ranges::find(list, item) != list.end();
}

// The only values that it allows, if it lists them.
std::optional<std::vector<JsonValue>> listed_values(const JsonValue& schema) {
  if (const JsonValue* only = schema.find("const")) return std::vector{*only};
  return schema.find("enum") ? std::optional(schema["enum"].items()) : std::nullopt;
}

JsonValue common_types(const JsonValue& a, const JsonValue& b) {
  JsonValue common = JsonValue::array();
  const std::vector<std::string_view> others = Schema::types(b);
  for (const std::string_view type : Schema::types(a)) {
    if (holds(others, type)) common.append(type);
  }
  return common;
}

// What `schema` asks of the property `name`.
JsonValue demand_on(const JsonValue& schema, std::string_view name) {
  const JsonValue* found = schema["properties"].find(name);
  if (!found) found = schema.find("additionalProperties");
  return found ? *found : true;
}

JsonValue both(const JsonValue& a, const JsonValue& b) {
  return a.is_true() ? b : b.is_true() ? a : JsonValue::object({{"allOf", JsonValue::array({a, b})}});
}

JsonValue merge(const JsonValue& a, const JsonValue& b) {
  JsonValue merged = a;
  for (const auto& [key, value] : b.members()) {
    const JsonValue* old = a.find(key);
    if (!old || *old == value || key == "properties") {
      merged.set(key, value);
    } else if (key == "type") {
      merged.set(key, common_types(a, b));
    } else if (key == "required") {
      JsonValue names = *old;
      for (const JsonValue& name : value.items()) names.append(name);
      merged.set(key, names);
    } else if (key == "items" || key == "additionalProperties") {
      merged.set(key, both(*old, value));
    } else if (old->is(Kind::number) && (key.starts_with("min") || key == "exclusiveMinimum")) {
      merged.set(key, std::max(old->number(), value.number()));
    } else if (old->is(Kind::number) && (key.starts_with("max") || key == "exclusiveMaximum")) {
      merged.set(key, std::min(old->number(), value.number()));
    } else {
      fail("the schema combines two values of '{}', which is not supported", printable(key));
    }
  }
  if (merged.find("prefixItems") && (a["prefixItems"] != b["prefixItems"]) &&
      (a.find("prefixItems") ? b : a).find("items")) {
    fail("the schema combines 'prefixItems' with another part's 'items', which is not supported");
  }
  if (!merged.find("properties")) return merged;
  JsonValue properties = JsonValue::object();
  for (const JsonValue* side : {&a, &b}) {
    for (const auto& [name, unused] : (*side)["properties"].members()) {
      properties.set(name, both(demand_on(a, name), demand_on(b, name)));
    }
  }
  return merged.set("properties", properties);
}

}  // namespace

Schema::Schema(JsonValue root) : root_(std::move(root)) {
  const size_t size = root_.dump().size();
  if (size > max_bytes) fail("the schema is larger than {}", human_bytes(max_bytes));
  work_left_ = 200'000 + 200 * size;
}

std::vector<std::string_view> Schema::types(const JsonValue& alternative) {
  const JsonValue* type = alternative.find("type");
  if (!type) return {json_types.begin(), json_types.end()};
  const std::vector<JsonValue> names = type->is(Kind::array) ? type->items() : std::vector{*type};
  for (const JsonValue& name : names) {
    if (!holds(json_types, name.string())) fail("the schema has the unknown type {}", printable(name.dump()));
  }
  std::vector<std::string_view> allowed;
  for (const std::string_view name : json_types) {
    if (holds(names, JsonValue(name)) || (name == "integer" && holds(names, JsonValue("number")))) {
      allowed.push_back(name);
    }
  }
  return allowed;
}

bool Schema::allows_type(const JsonValue& alternative, const JsonValue& value) {
  return holds(types(alternative), value.is_integer() ? "integer" : JsonValue::name_of(value.kind()));
}

void Schema::spend(size_t bytes) {
  bytes += 100;
  if (bytes > work_left_) fail("the schema has too many combinations; simplify it");
  work_left_ -= bytes;
}

const JsonValue& Schema::follow(std::string_view reference) const {
  const JsonValue* target = reference == "#" || reference.starts_with("#/") ? &root_ : nullptr;
  for (size_t at = 2, end = 0; target && at <= reference.size(); at = end + 1) {
    end = std::min(reference.find('/', at), reference.size());
    std::string step;
    for (; at < end; ++at) {
      step += reference[at] == '~' && at + 1 < end ? (reference[++at] == '1' ? '/' : '~') : reference[at];
    }
    size_t index = SIZE_MAX;
    std::from_chars(step.data(), step.data() + step.size(), index);
    target = index < target->items().size() ? &target->items()[index] : target->find(step);
  }
  if (!target) fail("the $ref '{}' does not point into the schema", printable(reference));
  return *target;
}

std::vector<JsonValue> Schema::alternatives(const JsonValue& part) { return alternatives(part, 0); }

std::vector<JsonValue> Schema::alternatives(const JsonValue& part, int depth) {
  if (depth > deepest_combination) fail("the schema's $ref, allOf, anyOf and oneOf nest or loop too deeply");
  if (part.is(Kind::boolean)) return std::vector(part.is_true() ? 1 : 0, JsonValue::object());
  if (!part.is(Kind::object)) fail("a schema must be an object or a boolean, not {}", printable(part.dump()));
  if (std::max({part.members().size(), part["properties"].members().size(), part["required"].items().size()}) >
      max_properties) {
    fail("the schema has an object with more than {} properties", max_properties);
  }
  JsonValue own = JsonValue::object();
  for (const auto& [key, value] : part.members()) {
    if (!holds(combinations, key) && !holds(annotations, key)) own.set(key, value);
  }
  spend(own.dump().size());
  std::vector<JsonValue> result{own};
  if (part.find("$ref")) result = intersect(result, alternatives(follow(part["$ref"].string()), depth + 1));
  for (const JsonValue& each : part["allOf"].items()) result = intersect(result, alternatives(each, depth + 1));
  if (part.find("anyOf")) result = intersect(result, branches(part["anyOf"], false, depth + 1));
  if (part.find("oneOf")) result = intersect(result, branches(part["oneOf"], strict_, depth + 1));
  return result;
}

std::vector<JsonValue> Schema::branches(const JsonValue& list, bool exclusive, int depth) {
  std::vector<JsonValue> result;
  for (const JsonValue& branch : list.items()) {
    const size_t earlier = exclusive ? result.size() : 0;
    for (JsonValue& added : alternatives(branch, depth)) {
      for (size_t index = 0; index < earlier; ++index) {
        if (!are_disjoint(result[index], added, depth)) fail("the branches of a oneOf may overlap; use anyOf");
      }
      result.push_back(std::move(added));
    }
  }
  return result;
}

// By their types, their listed values, or a property that both require.
bool Schema::are_disjoint(const JsonValue& a, const JsonValue& b, int depth) {
  const JsonValue common = common_types(a, b);
  if (common.items().empty()) return true;
  const auto values = listed_values(a);
  const auto others = listed_values(b);
  spend(values && others ? values->size() * others->size() : 0);
  if (values && others) return std::ranges::find_first_of(*values, *others) == values->end();
  if (common != JsonValue::array({"object"})) return false;
  return std::ranges::any_of(a["required"].items(), [&](const JsonValue& name) {
    const std::vector<JsonValue> mine = alternatives(demand_on(a, name.string()), depth + 1);
    const std::vector<JsonValue> theirs = alternatives(demand_on(b, name.string()), depth + 1);
    if (theirs.empty()) return true;
    return holds(b["required"].items(), name) && mine.size() == 1 && theirs.size() == 1 &&
           mine[0].find("properties") == nullptr && are_disjoint(mine[0], theirs[0], depth + 1);
  });
}

std::vector<JsonValue> Schema::intersect(const std::vector<JsonValue>& left, const std::vector<JsonValue>& right) {
  std::vector<JsonValue> result;
  for (const JsonValue& a : left) {
    for (const JsonValue& b : right) spend(result.emplace_back(a.members().empty() ? b : merge(a, b)).dump().size());
  }
  return result;
}

}  // namespace silt
