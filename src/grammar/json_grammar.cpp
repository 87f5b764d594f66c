#include "grammar/json_grammar.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "grammar/numbers.h"

namespace silt {
namespace {

using Kind = JsonValue::Kind;

constexpr int deepest_schema = 64;
constexpr int deepest_free_value = 32;
constexpr int widest_indent = 40;
constexpr double infinity = std::numeric_limits<double>::infinity();
const JsonValue anything = true;

void check_keywords(const JsonValue& schema) {
  for (const char* keyword :
       {"not", "if", "contains", "patternProperties", "dependencies", "dependentRequired", "dependentSchemas",
        "unevaluatedItems", "unevaluatedProperties", "maxProperties", "additionalItems", "$dynamicRef"}) {
    if (schema.find(keyword)) fail("the schema keyword '{}' is not supported", keyword);
  }
  if (schema["uniqueItems"].is_true()) fail("the schema keyword 'uniqueItems' is not supported");
  if (schema["minProperties"].number() > 0) fail("the schema keyword 'minProperties' is not supported");
  if (schema.find("multipleOf") && schema["multipleOf"].number() != 1) {
    fail("the schema keyword 'multipleOf' is not supported");
  }
  const auto expect = [&](Kind kind, std::initializer_list<const char*> keywords) {
    for (const char* keyword : keywords) {
      if (schema[keyword].is_null() || schema[keyword].is(kind)) continue;
      fail("the schema's '{}' must be of type {}", keyword, JsonValue::name_of(kind));
    }
  };
  expect(Kind::number, {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength",
                        "minItems", "maxItems"});
  expect(Kind::array, {"enum", "required", "prefixItems"});
  expect(Kind::object, {"properties"});
  expect(Kind::string, {"pattern"});
}

double number_or(const JsonValue& value, double otherwise) { return value.is_null() ? otherwise : value.number(); }

int count_or(const JsonValue& value, int otherwise) {
  return static_cast<int>(std::clamp<double>(number_or(value, otherwise), 0, Grammar::unbounded));
}

Expr number(Grammar& grammar, const JsonValue& schema, bool whole) {
  const auto bound = [&](const char* inclusive, const char* exclusive, double sign) {
    const double open = number_or(schema[exclusive], -sign * infinity) * sign;
    const double closed = number_or(schema[inclusive], -sign * infinity) * sign;
    return sign * std::max(closed, std::isinf(open) ? open : std::nextafter(open, infinity));
  };
  return number_between(grammar, bound("minimum", "exclusiveMinimum", 1), bound("maximum", "exclusiveMaximum", -1),
                        whole || schema.find("multipleOf"));
}

// The schema's own, or one for its format. A format is a hint, so it yields to bounds on the length.
std::string pattern_of(const JsonValue& schema) {
  const bool has_length = schema.find("minLength") || schema.find("maxLength");
  if (schema.find("pattern")) {
    if (has_length) fail("the schema keyword 'pattern' is not supported together with 'minLength' or 'maxLength'");
    return std::string(schema["pattern"].string());
  }
  const std::string date =
      R"(([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))"
      R"(|([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)-02-29))";
  const std::string time = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string_view format = has_length ? "" : schema["format"].string();
  if (format == "date") return "^" + date + "$";
  if (format == "time") return "^" + time + "$";
  if (format == "date-time") return "^" + date + "T" + time + "$";
  if (format == "uuid") return "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$";
  if (format == "ipv4") return "^" + octet + "(\\." + octet + "){3}$";
  if (format == "email") return R"(^[\w+-]{1,32}(\.[\w+-]{1,32}){0,3}@([a-zA-Z0-9-]{1,32}\.){1,4}[a-zA-Z]{2,16}$)";
  return "";
}

bool lists_values(const JsonValue& schema) { return schema.find("const") || schema.find("enum"); }

struct AnyOrder {
  Grammar& grammar;
  std::string name;
  std::vector<Expr> parts;
  std::vector<bool> required;
  Expr separator;
  Expr end;
};

// What may follow the parts that have an x in `used`.
Expr remaining_parts(const std::shared_ptr<const AnyOrder>& order, const std::string& used) {
  return order->grammar.rule(order->name + used, [order, used] {
    Grammar& grammar = order->grammar;
    const Expr before = used.find('x') == std::string::npos ? Expr::empty : order->separator;
    std::vector<Expr> next;
    bool may_end = true;
    for (size_t index = 0; index < used.size(); ++index) {
      if (used[index] == 'x') continue;
      may_end = may_end && !order->required[index];
      const std::string then = std::string(used).replace(index, 1, "x");
      next.push_back(grammar.sequence({order->parts[index], remaining_parts(order, then)}));
    }
    return grammar.choice({grammar.sequence({before, grammar.choice(next)}), may_end ? order->end : Expr::nothing});
  });
}

// A bare string with bounds on its length. No line of it begins with <, so that its end is certain.
Expr counted_text(Grammar& grammar, int least, int most, bool new_line, const std::string& end) {
  return grammar.rule(text("text {} {} {} {}", least, most, new_line, end), [=, &grammar] {
    const Expr finish = least == 0 ? grammar.literal("\n" + end) : Expr::nothing;
    if (most == 0) return finish;
    const auto rest = [&](bool after_break) {
      return counted_text(grammar, std::max(least - 1, 0), most - (most < Grammar::unbounded ? 1 : 0), after_break,
                          end);
    };
    const char32_t barred = new_line ? '<' : '\n';
    const Expr letter = character_except(grammar, {{'\n', '\n'}, {barred, barred}}, Spelling::bare);
    return grammar.choice(
        {finish, grammar.sequence({letter, rest(false)}), grammar.sequence({grammar.literal("\n"), rest(true)})});
  });
}

}  // namespace

Expr JsonGrammar::space() {
  const Expr indent = grammar_.repeat(grammar_.one_of(" \t"), 0, widest_indent);
  return grammar_.choice({Expr::empty, grammar_.literal(" "), grammar_.sequence({grammar_.literal("\n"), indent})});
}

Expr JsonGrammar::comma() { return grammar_.sequence({grammar_.literal(","), space()}); }

Expr JsonGrammar::colon() { return grammar_.choice({grammar_.literal(":"), grammar_.literal(": ")}); }

// With the space before each item.
Expr JsonGrammar::list(Expr item, int least, int most) {
  if (most == 0) return grammar_.repeat(item, least, most);
  const Expr others = grammar_.repeat(grammar_.sequence({comma(), item}), std::max(least - 1, 0),
                                      most == Grammar::unbounded ? most : most - 1);
  const Expr some = grammar_.sequence({space(), item, others});
  return least == 0 ? grammar_.optional(some) : some;
}

Expr JsonGrammar::any_value() {
  const Expr text = string(JsonValue::object());
  const Expr scalar = grammar_.choice({text, number_between(grammar_, -infinity, infinity, false),
                                       grammar_.literal("true"), grammar_.literal("false"), grammar_.literal("null")});
  const auto enclosed = [&](const char* open, Expr item, const char* close) {
    return grammar_.sequence(
        {grammar_.literal(open), list(item, 0, Grammar::unbounded), space(), grammar_.literal(close)});
  };
  Expr result = scalar;
  for (int depth = 0; depth < deepest_free_value; ++depth) {
    result = grammar_.choice(
        {scalar, enclosed("[", result, "]"), enclosed("{", grammar_.sequence({text, colon(), result}), "}")});
  }
  return result;
}

Expr JsonGrammar::value(const JsonValue& part) {
  const auto [entry, is_new] = compiled_.try_emplace(part.dump());
  Compiled& compiled = entry->second;
  if (compiled.expr) return *compiled.expr;
  if (!is_new) {
    if (!compiled.recursion) {
      compiled.body = std::make_shared<Expr>(Expr::nothing);
      compiled.recursion = grammar_.rule(grammar_.new_name(), [body = compiled.body] { return *body; });
    }
    return *compiled.recursion;
  }
  if (++depth_ > deepest_schema) fail("the schema nests more than {} deep", deepest_schema);
  std::vector<Expr> options;
  for (const JsonValue& alternative : schema_.alternatives(part)) options.push_back(plain(alternative));
  --depth_;
  compiled.expr = grammar_.choice(options);
  if (compiled.body) *compiled.body = *compiled.expr;
  return *compiled.expr;
}

Expr JsonGrammar::bare_value(const JsonValue& part, const std::string& end) {
  std::vector<Expr> options;
  for (const JsonValue& alternative : schema_.alternatives(part)) {
    options.push_back(grammar_.sequence({plain(alternative, false), grammar_.literal("\n" + end)}));
    if (lists_values(alternative)) {
      for (const JsonValue& each : fitting_values(alternative)) {
        if (each.is(Kind::string)) options.push_back(grammar_.literal(text("{}\n{}", each.string(), end)));
      }
    } else if (Schema::allows_type(alternative, "")) {
      options.push_back(bare_string(alternative, end));
    }
  }
  return grammar_.choice(options);
}

Expr JsonGrammar::plain(const JsonValue& alternative, bool with_strings) {
  check_keywords(alternative);
  if (!lists_values(alternative)) return of_types(alternative, with_strings);
  std::vector<Expr> options;
  for (const JsonValue& each : fitting_values(alternative)) {
    if (with_strings || !each.is(Kind::string)) options.push_back(grammar_.literal(each.dump(true)));
  }
  return grammar_.choice(options);
}

// The listed values that the other keywords allow.
std::vector<JsonValue> JsonGrammar::fitting_values(const JsonValue& alternative) {
  JsonValue rest = alternative;
  for (const char* keyword : {"const", "enum", "type", "format"}) rest.erase(keyword);
  const Expr others = rest.members().empty() ? Expr::empty : value(rest);
  const JsonValue* only = alternative.find("const");
  std::vector<JsonValue> values = alternative.find("enum") ? alternative["enum"].items() : std::vector{*only};
  std::erase_if(values, [&](const JsonValue& each) {
    return (only && each != *only) || !Schema::allows_type(alternative, each) ||
           (others != Expr::empty && !grammar_.is_complete(grammar_.after(others, each.dump())));
  });
  return values;
}

Expr JsonGrammar::of_types(const JsonValue& alternative, bool with_strings) {
  if (alternative.members().empty()) return any_value();
  std::vector<Expr> options;
  for (const std::string_view type : Schema::types(alternative)) {
    if (type == "null") options.push_back(grammar_.literal("null"));
    if (type == "boolean") options.push_back(grammar_.choice({grammar_.literal("true"), grammar_.literal("false")}));
    if (type == "integer" || type == "number") options.push_back(number(grammar_, alternative, type == "integer"));
    if (type == "string" && with_strings) options.push_back(string(alternative));
    if (type == "array") options.push_back(array(alternative));
    if (type == "object") options.push_back(object(alternative));
  }
  // Whoever lists properties without a type means an object.
  return !alternative.find("type") && alternative.find("properties") ? options.back() : grammar_.choice(options);
}

Expr JsonGrammar::string(const JsonValue& alternative) {
  const Expr quote = grammar_.literal("\"");
  const std::string pattern = pattern_of(alternative);
  if (!pattern.empty()) return grammar_.sequence({quote, compile_pattern(grammar_, pattern, Spelling::json), quote});
  const Expr hex = grammar_.one_of("0123456789abcdefABCDEF");
  const Expr no_surrogate = grammar_.choice({grammar_.sequence({grammar_.one_of("0123456789abcefABCEF"), hex}),
                                             grammar_.sequence({grammar_.one_of("dD"), grammar_.range('0', '7')})});
  const Expr letter = grammar_.choice({character_except(grammar_, {}, Spelling::json), grammar_.literal("\\/"),
                                       grammar_.sequence({grammar_.literal("\\u"), no_surrogate, hex, hex})});
  const Expr letters = grammar_.repeat(letter, count_or(alternative["minLength"], 0),
                                       count_or(alternative["maxLength"], Grammar::unbounded));
  return grammar_.sequence({quote, letters, quote});
}

Expr JsonGrammar::bare_string(const JsonValue& alternative, const std::string& end) {
  const std::string pattern = pattern_of(alternative);
  if (!pattern.empty()) {
    return grammar_.sequence({compile_pattern(grammar_, pattern, Spelling::bare), grammar_.literal("\n" + end)});
  }
  const int least = count_or(alternative["minLength"], 0);
  const int most = count_or(alternative["maxLength"], Grammar::unbounded);
  if (least > most) return Expr::nothing;
  if (least == 0 && most == Grammar::unbounded) return grammar_.until(end, Expr::empty);
  return counted_text(grammar_, least, most, false, end);
}

Expr JsonGrammar::array(const JsonValue& alternative) {
  const int least = count_or(alternative["minItems"], 0);
  const int most = count_or(alternative["maxItems"], Grammar::unbounded);
  const Expr item = value(alternative.find("items") ? alternative["items"] : anything);
  const std::vector<JsonValue>& first = alternative["prefixItems"].items();
  const int fixed = std::min(static_cast<int>(first.size()), most);
  Expr items = fixed == 0 ? list(item, least, most)
                          : grammar_.repeat(grammar_.sequence({comma(), item}), std::max(least - fixed, 0),
                                            most == Grammar::unbounded ? most : most - fixed);
  for (int index = fixed - 1; index >= 0; --index) {
    items = grammar_.sequence({index == 0 ? space() : comma(), value(first[index]), items});
    if (index >= least) items = grammar_.optional(items);
  }
  return grammar_.sequence({grammar_.literal("["), items, space(), grammar_.literal("]")});
}

std::optional<std::vector<JsonGrammar::Member>> JsonGrammar::members(const JsonValue& alternative) {
  check_keywords(alternative);
  if (!alternative.find("properties") && alternative["required"].items().empty()) return {};
  const JsonValue* others = alternative.find("additionalProperties");
  if (alternative["properties"].members().empty() && alternative["required"].items().empty() && others) return {};
  if (alternative.find("propertyNames")) fail("the schema keyword 'propertyNames' is not supported beside properties");
  std::vector<Member> result;
  const auto find = [&](std::string_view name, const JsonValue* schema) -> Member& {
    const auto found = std::ranges::find(result, name, &Member::name);
    return found == result.end() ? result.emplace_back(Member{std::string(name), schema, false}) : *found;
  };
  for (const auto& [name, schema] : alternative["properties"].members()) find(name, &schema).schema = &schema;
  for (const JsonValue& name : alternative["required"].items()) {
    find(name.string(), others ? others : &anything).required = true;
  }
  return result;
}

Expr JsonGrammar::in_any_order(const std::vector<Expr>& parts, const std::vector<Member>& members, Expr separator,
                               Expr end) {
  const auto order = std::make_shared<AnyOrder>(AnyOrder{grammar_, grammar_.new_name(), parts, {}, separator, end});
  for (size_t index = 0; index < parts.size(); ++index) {
    if (members[index].required && parts[index] == Expr::nothing) return Expr::nothing;
    order->required.push_back(members[index].required);
  }
  return remaining_parts(order, std::string(parts.size(), '-'));
}

Expr JsonGrammar::object(const JsonValue& alternative) {
  const Expr open = grammar_.literal("{");
  const Expr close = grammar_.sequence({space(), grammar_.literal("}")});
  const std::optional<std::vector<Member>> listed = members(alternative);
  if (!listed) {
    const JsonValue* names = alternative.find("propertyNames");
    const JsonValue* others = alternative.find("additionalProperties");
    const Expr name =
        value(JsonValue::object({{"type", "string"}, {"allOf", JsonValue::array({names ? *names : anything})}}));
    const Expr member = grammar_.sequence({name, colon(), value(others ? *others : anything)});
    return grammar_.sequence({open, list(member, 0, Grammar::unbounded), close});
  }
  std::vector<Expr> parts;
  for (const Member& member : *listed) {
    const Expr name = grammar_.literal(JsonValue(member.name).dump());
    parts.push_back(grammar_.sequence({space(), name, colon(), value(*member.schema)}));
  }
  const Expr separator = grammar_.literal(",");
  if (order_ == Order::any) return grammar_.sequence({open, in_any_order(parts, *listed, separator, close)});
  Expr from_first = close;  // the rest of the object, if no property has been written
  Expr from_later = close;  // and if one has
  for (size_t index = parts.size(); index-- > 0;) {
    const bool required = (*listed)[index].required;
    const Expr later = grammar_.sequence({separator, parts[index]});
    from_first =
        grammar_.choice({grammar_.sequence({parts[index], from_later}), required ? Expr::nothing : from_first});
    from_later = grammar_.sequence({required ? later : grammar_.optional(later), from_later});
  }
  return grammar_.sequence({open, from_first});
}

}  // namespace silt
