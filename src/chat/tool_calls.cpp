#include "chat/tool_calls.h"

#include <algorithm>

#include "base/error.h"
#include "chat/json_repair.h"
#include "grammar/schema.h"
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

ParameterType::ParameterType(const JsonValue& parameters, std::string_view name) {
  if (parameters.is_null()) return;
  std::vector<JsonValue> options;
  bool is_listed = false;
  bool lists_any = false;
  try {
    Schema schema(parameters);
    schema.tolerate_overlap();
    for (const JsonValue& object : schema.alternatives(schema.root())) {
      const JsonValue* part = object["properties"].find(name);
      is_listed = is_listed || part != nullptr;
      lists_any = lists_any || !object["properties"].members().empty();
      is_required_ = is_required_ || std::ranges::count(object["required"].items(), JsonValue(name)) > 0;
      if (!part) part = object.find("additionalProperties");
      for (JsonValue& option : schema.alternatives(part ? *part : JsonValue(true)))
        options.push_back(std::move(option));
    }
  } catch (const Error&) {
    return;  // the schema does not say
  }
  is_expected_ = is_listed || !lists_any;
  if (options.empty()) return;
  options_ = std::move(options);
  only_strings_ = std::ranges::all_of(options_, [](const JsonValue& option) {
    return Schema::types(option) == std::vector<std::string_view>{"string"} && !option.find("enum") &&
           !option.find("const");
  });
}

bool ParameterType::allows(const JsonValue& value) const {
  return std::ranges::any_of(options_, [&](const JsonValue& option) {
    const std::vector<JsonValue>& listed = option["enum"].items();
    return Schema::allows_type(option, value) && (listed.empty() || std::ranges::count(listed, value) > 0) &&
           (!option.find("const") || option["const"] == value);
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
