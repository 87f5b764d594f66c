#include "chat/tool_calls.h"

#include <algorithm>

#include "base/error.h"
#include "chat/json_repair.h"
#include "grammar/shapes.h"
#include "text/characters.h"

namespace silt {
namespace {

constexpr size_t longest_number = 1000;

bool may_begin_literal(std::string_view beginning) {
  const std::string_view word = trim(beginning);
  if (word.empty() || word.find_first_of("[{(\"'") == 0) return true;
  const auto is_of_word = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '+' || letter == '-' || letter == '.';
  };
  return word.size() <= longest_number && std::ranges::all_of(word, is_of_word);
}

}  // namespace

ParameterTypes::ParameterTypes(const JsonValue& parameters) {
  if (parameters.is_null()) return;
  try {
    Schema schema(parameters);
    Shapes shapes(schema);
    const auto add = [&](ParameterType& type, const Terms& terms) {
      for (const JsonShape& shape : shapes.expand(terms)) {
        ParameterType::Option& option = type.options_.emplace_back(ParameterType::Option{shape.types, {}, shape.range});
        if (!shape.values) continue;
        option.values.emplace();
        for (const JsonValue* value : *shape.values) option.values->insert(canonical_text(*value));
      }
      type.only_strings_ = !type.options_.empty() && std::ranges::all_of(type.options_, [](const auto& option) {
        return option.types == json_types::string && !option.values;
      });
    };
    for (const JsonShape& object : shapes.expand({{&schema.root()}})) {
      for (const std::string_view key : object.named_keys()) {
        ParameterType& type = named_[std::string(key)];
        type.is_required_ = type.is_required_ || object.requires_key(key);
        add(type, shapes.property(object, key));
      }
      add(others_, object.property({}, [](const Pattern&) { return false; }));
      for (const SchemaNode::Link node : object.nodes) {
        for (const auto& [pattern, part] : node->pattern_properties) add(others_, {{part}});
      }
    }
    others_.is_expected_ = named_.empty();
  } catch (const Error&) {
    *this = ParameterTypes(JsonValue());  // the schema does not say
  }
}

const ParameterType& ParameterTypes::operator[](std::string_view name) const {
  const auto found = named_.find(name);
  return found == named_.end() ? others_ : found->second;
}

bool ParameterType::allows(const JsonValue& value) const {
  const Decimal number = value.is(JsonValue::Kind::number) ? Decimal::parse(value.dump()) : Decimal();
  return options_.empty() || std::ranges::any_of(options_, [&](const Option& option) {
           if (option.values) return option.values->contains(canonical_text(value));
           const bool is_outside =
               value.is(JsonValue::Kind::number) && (option.range.is_above(number) || option.range.is_below(number));
           return (option.types & json_types::of(value)) != 0 && !is_outside;
         });
}

bool ParameterType::is_string(std::string_view beginning) const {
  return only_strings_ || !may_begin_literal(beginning);
}

// A string stays as it is written unless the schema allows what it reads as in JSON, or allows no string.
std::optional<JsonValue> ParameterType::read(std::string_view written) const {
  const bool may_be_string = allows(written);
  if (!may_be_string && trim(written).empty()) {
    return is_required_ && allows(JsonValue()) ? std::optional(JsonValue()) : std::nullopt;
  }
  if (is_string(written)) return written;
  std::optional<JsonValue> parsed = JsonValue::try_parse(written);
  const bool is_word = trim(written).find_first_of("[{(\"'") != 0;  // templates write True and None themselves
  if (!parsed && (is_word || !may_be_string)) parsed = parse_repaired(written);
  if (!parsed || (may_be_string && (parsed->is(JsonValue::Kind::string) || !allows(*parsed)))) return written;
  return parsed;
}

}  // namespace silt
