#include "grammar/json_grammar.h"

#include <set>

#include "base/error.h"
#include "grammar/collections.h"

namespace silt {
namespace {

constexpr int deepest_schema = 200;
constexpr int deepest_free_value = 32;
constexpr int widest_indent = 40;
constexpr size_t max_key_classes = 64;

Expr space(Grammar& grammar) {
  const Expr indent = grammar.repeat(grammar.one_of(" \t"), 0, widest_indent);
  return grammar.choice({Expr::empty, grammar.literal(" "), grammar.sequence({grammar.literal("\n"), indent})});
}

Expr comma(Grammar& grammar) { return grammar.sequence({grammar.literal(","), space(grammar)}); }

Expr colon(Grammar& grammar) {
  return grammar.sequence({grammar.literal(":"), grammar.optional(grammar.literal(" "))});
}

Expr closing(Grammar& grammar, const char* bracket) {
  return grammar.sequence({space(grammar), grammar.literal(bracket)});
}

Expr in_quotes(Grammar& grammar, Expr characters) {
  return grammar.sequence({grammar.literal("\""), characters, grammar.literal("\"")});
}

// In the usual spelling.
Expr usual_text(Grammar& grammar, std::string_view string, Spelling spelling) {
  if (spelling == Spelling::bare) return grammar.literal(string);
  const std::string written = JsonValue(string).dump();
  return grammar.literal(std::string_view(written).substr(1, written.size() - 2));
}

// With any white space. To exclude a value, every spelling of its strings and numbers is needed.
Expr written_value(Grammar& grammar, const JsonValue& value, bool every_spelling) {
  using Kind = JsonValue::Kind;
  if (every_spelling && value.is(Kind::number)) return spelled_number(grammar, Decimal::parse(value.dump()));
  if (every_spelling && value.is(Kind::string)) {
    return in_quotes(grammar, spelled_text(grammar, value.string(), Spelling::json));
  }
  if (!value.is(Kind::array) && !value.is(Kind::object)) return grammar.literal(value.dump());
  std::vector<Expr> parts;
  for (const JsonValue& item : value.items()) parts.push_back(written_value(grammar, item, every_spelling));
  for (const auto& [key, member] : value.members()) {
    parts.push_back(grammar.sequence(
        {written_value(grammar, key, every_spelling), colon(grammar), written_value(grammar, member, every_spelling)}));
  }
  Expr rest = closing(grammar, value.is(Kind::array) ? "]" : "}");
  for (size_t index = parts.size(); index-- > 0;) {
    rest = grammar.sequence({index == 0 ? space(grammar) : comma(grammar), parts[index], rest});
  }
  return grammar.sequence({grammar.literal(value.is(Kind::array) ? "[" : "{"), rest});
}

// Whoever lists properties without a type means an object.
unsigned intended_types(const JsonShape& shape) {
  const bool lists =
      std::ranges::any_of(shape.nodes, [](SchemaNode::Link node) { return node->listed_keys.has_value(); });
  const bool has_type =
      std::ranges::any_of(shape.nodes, [](SchemaNode::Link node) { return node->types != json_types::all; });
  return lists && !has_type && (shape.types & json_types::object) != 0 ? json_types::object : shape.types;
}

}  // namespace

JsonGrammar::JsonGrammar(Grammar& grammar, Schema& schema, Order order)
    : grammar_(grammar),
      schema_(schema),
      shapes_(schema),
      order_(order),
      any_character_{any_character(grammar, Spelling::json), any_character(grammar, Spelling::bare)} {}

Expr JsonGrammar::any_value() {
  const Expr string = in_quotes(grammar_, characters({}, Spelling::json));
  const Expr scalar = of_shape({}, json_types::all & ~json_types::array & ~json_types::object);
  const auto enclosed = [&](const char* open, Expr item, const char* close) {
    const Expr others = grammar_.repeat(grammar_.sequence({comma(grammar_), item}), 0, Grammar::unbounded);
    const Expr items = grammar_.optional(grammar_.sequence({space(grammar_), item, others}));
    return grammar_.sequence({grammar_.literal(open), items, closing(grammar_, close)});
  };
  Expr result = scalar;
  for (int depth = 0; depth < deepest_free_value; ++depth) {
    result = grammar_.choice(
        {scalar, enclosed("[", result, "]"), enclosed("{", grammar_.sequence({string, colon(grammar_), result}), "}")});
  }
  return result;
}

Expr JsonGrammar::value(const Terms& terms) {
  const auto [entry, is_new] = compiled_.try_emplace(simplified(terms));
  Compiled& compiled = entry->second;
  if (compiled.expr) return *compiled.expr;
  if (entry->first.empty()) return *(compiled.expr = any_value());
  if (!is_new) {
    if (!compiled.recursion) compiled.recursion = grammar_.declare(false, false);
    return *compiled.recursion;
  }
  if (++depth_ > deepest_schema) fail("the schema nests more than {} deep", deepest_schema);
  std::vector<Expr> options;
  for (const JsonShape& shape : shapes_.expand(entry->first)) options.push_back(of_shape(shape, json_types::all));
  --depth_;
  compiled.expr = grammar_.choice(options);
  if (compiled.recursion) grammar_.define(*compiled.recursion, *compiled.expr);
  return *compiled.expr;
}

Expr JsonGrammar::bare_value(const Terms& terms) {
  std::vector<Expr> options{strings(terms, Spelling::bare)};
  for (const JsonShape& shape : shapes_.expand(terms)) options.push_back(of_shape(shape, ~json_types::string));
  return grammar_.choice(options);
}

Expr JsonGrammar::arguments(const ObjectSyntax& syntax) {
  std::vector<Expr> options;
  for (const JsonShape& shape : shapes_.expand({{&schema_.root()}})) {
    if (shape.values) fail("a tool's parameters cannot be an 'enum' or a 'const'");
    if ((shape.types & json_types::object) != 0) options.push_back(object(shape, syntax, shape.is_closed(true)));
  }
  return grammar_.choice(options);
}

JsonGrammar::ObjectSyntax JsonGrammar::json_syntax() {
  const auto member = [this](Expr key, const Terms& terms) {
    return grammar_.sequence({space(grammar_), in_quotes(grammar_, key), colon(grammar_), value(terms)});
  };
  return {Spelling::json,        Expr::everything,      member,
          grammar_.literal("{"), grammar_.literal(","), closing(grammar_, "}")};
}

// Its values of these types.
Expr JsonGrammar::of_shape(const JsonShape& shape, unsigned types) {
  std::vector<Expr> options;
  if (shape.values) {
    for (const JsonValue* each : *shape.values) {
      if ((json_types::of(*each) & types) != 0) options.push_back(written_value(grammar_, *each, false));
    }
    return grammar_.choice(options);
  }
  const auto has = [allowed = types & intended_types(shape)](unsigned type) { return (allowed & type) != 0; };
  if (has(json_types::null)) options.push_back(grammar_.literal("null"));
  if (has(json_types::boolean)) options.insert(options.end(), {grammar_.literal("true"), grammar_.literal("false")});
  if (has(json_types::number)) {
    std::vector<Decimal> steps;
    for (const SchemaNode::Link node : shape.nodes) {
      if (node->step) steps.push_back(*node->step);
    }
    options.push_back(number_in(grammar_, shape.range, {has(json_types::integer), has(json_types::fraction)}, steps));
  }
  if (has(json_types::array)) options.push_back(array(shape));
  if (has(json_types::object)) options.push_back(object(shape, json_syntax(), shape.is_closed()));
  std::vector<Expr> excluded;
  for (const JsonValue* each : shape.excluded) {
    if (has(json_types::of(*each) & ~json_types::string)) excluded.push_back(written_value(grammar_, *each, true));
  }
  // No search for dead ends, since an object may refer to a rule that is not yet defined.
  const Expr others = grammar_.without(grammar_.choice(options), grammar_.choice(excluded));
  return grammar_.choice(
      {has(json_types::array | json_types::object) ? others : grammar_.viable(others),
       has(json_types::string) ? in_quotes(grammar_, characters(shape, Spelling::json)) : Expr::nothing});
}

// The characters of the strings that fit.
Expr JsonGrammar::strings(const Terms& terms, Spelling spelling) {
  std::vector<Expr> options;
  for (const JsonShape& shape : shapes_.expand(terms)) {
    if (!shape.values && (intended_types(shape) & json_types::string) != 0)
      options.push_back(characters(shape, spelling));
    for (const JsonValue* each : shape.values.value_or(std::vector<const JsonValue*>())) {
      if (each->is(JsonValue::Kind::string)) options.push_back(usual_text(grammar_, each->string(), spelling));
    }
  }
  return grammar_.choice(options);
}

Expr JsonGrammar::characters(const JsonShape& shape, Spelling spelling) {
  std::vector<Expr> parts;
  parts.reserve(shape.patterns.size() + 1);
  for (const auto& [each, negated] : shape.patterns) parts.push_back(pattern(*each, spelling, negated));
  std::vector<Expr> excluded;
  for (const JsonValue* each : shape.excluded) {
    if (each->is(JsonValue::Kind::string)) excluded.push_back(spelled_text(grammar_, each->string(), spelling));
  }
  Expr character = any_character_[static_cast<size_t>(spelling)];
  if (spelling == Spelling::json && parts.empty() && excluded.empty()) {  // such as \u003c, which patterns do not know
    const Expr hex = grammar_.one_of("0123456789abcdefABCDEF");
    character =
        grammar_.choice({character, grammar_.sequence({grammar_.literal("\\u00"), grammar_.range('2', '7'), hex})});
  }
  const bool is_spelled = std::ranges::any_of(shape.patterns, [](const auto& each) { return !each.second; });
  if (!is_spelled || shape.length.min > 0 || shape.length.max < Grammar::unbounded) {
    parts.push_back(grammar_.repeat(character, shape.length.min, shape.length.max));
  }
  return grammar_.viable(grammar_.without(grammar_.all_of(parts), grammar_.choice(excluded)));
}

Expr JsonGrammar::pattern(const Pattern& of, Spelling spelling, bool negated) {
  const auto [known, is_new] = patterns_.try_emplace({&of, spelling, negated});
  if (is_new)
    known->second = of.compile(grammar_, spelling, negated ? Pattern::Use::excluding : Pattern::Use::requiring);
  return negated ? grammar_.complement(known->second) : known->second;
}

// Only the first of several `contains` is followed.
Expr JsonGrammar::array(const JsonShape& shape) {
  ItemList list{.count = shape.item_count,
                .before_first = space(grammar_),
                .separator = comma(grammar_),
                .end = closing(grammar_, "]")};
  size_t tuple = 0;
  bool is_unique = false;
  for (const SchemaNode::Link node : shape.nodes) {
    tuple = std::max(tuple, node->first_items.size());
    is_unique = is_unique || node->has_unique_items;
  }
  if (!shape.contained.empty()) list.contained_count = shape.contained[0].second;
  for (size_t index = 0; index <= tuple; ++index) {
    schema_.spend(shape.nodes.size());
    Terms other = shape.item(index);
    Terms contained = other;
    if (!shape.contained.empty()) {
      const Term& wanted = shape.contained[0].first;
      contained.push_back(wanted);
      if (list.contained_count.max < Grammar::unbounded) other.push_back({wanted.node, !wanted.negated});
    }
    list.places.push_back({value(other), shape.contained.empty() ? Expr::nothing : value(contained)});
  }
  if (is_unique) {
    list.has_few_values =
        tuple == 0 && std::ranges::all_of(shapes_.expand(shape.item(0)), [](const JsonShape& item) {
          return item.values || (item.types & ~(json_types::null | json_types::boolean | json_types::number)) == 0;
        });
    list.spellings = [&grammar = grammar_](const std::string& written) {
      return written_value(grammar, JsonValue::parse(written, "an item of the reply"), true);
    };
  }
  return grammar_.sequence({grammar_.literal("["), all_items(grammar_, std::move(list))});
}

Expr JsonGrammar::object(const JsonShape& shape, const ObjectSyntax& syntax, bool is_closed) {
  MemberList list{.is_in_any_order = order_ == Order::any,
                  .count = shape.key_count,
                  .separator = syntax.separator,
                  .end = syntax.close};
  const std::vector<std::string_view> named = shape.named_keys();
  for (const std::string_view key : named) {
    const Expr member = syntax.member(usual_text(grammar_, key, syntax.spelling), shapes_.property(shape, key));
    list.named.push_back({member, shape.requires_key(key)});
  }
  if (!is_closed) list.other = other_members(shape, syntax, named);
  return grammar_.sequence({syntax.open, all_members(grammar_, std::move(list))});
}

// The keys that are not named fall into classes by the patterns that they match.
Expr JsonGrammar::other_members(const JsonShape& shape, const ObjectSyntax& syntax,
                                const std::vector<std::string_view>& named) {
  std::vector<Expr> conditions{
      syntax.keys, grammar_.repeat(any_character_[static_cast<size_t>(syntax.spelling)], 0, Grammar::unbounded)};
  std::vector<const Pattern*> patterns;
  for (const SchemaNode::Link node : shape.nodes) {
    if (node->pattern_properties.empty() && node->other_properties && node->other_properties->types == 0)
      return Expr::nothing;
    if (node->key_schema) conditions.push_back(strings({{node->key_schema}}, syntax.spelling));
    for (const auto& [each, part] : node->pattern_properties) patterns.push_back(each);
  }
  std::vector<Expr> taken;
  taken.reserve(named.size());
  for (const std::string_view key : named) taken.push_back(spelled_text(grammar_, key, syntax.spelling));

  struct KeyClass {
    Expr keys;
    std::set<const Pattern*> matched;
  };
  std::vector<KeyClass> classes{{grammar_.without(grammar_.all_of(conditions), grammar_.choice(taken))}};
  for (const Pattern* each : patterns) {
    std::vector<KeyClass> finer;
    for (const KeyClass& coarse : classes) {
      schema_.spend(20 + coarse.matched.size());
      for (const bool negated : {true, false}) {
        // Past the limit, a key may count as matching only some of its patterns.
        const bool is_split = coarse.matched.empty() || classes.size() < max_key_classes;
        if (!is_split && !negated) continue;
        KeyClass part{is_split ? grammar_.all_of({coarse.keys, pattern(*each, syntax.spelling, negated)}) : coarse.keys,
                      coarse.matched};
        if (!negated) part.matched.insert(each);
        if (grammar_.viable(part.keys) != Expr::nothing) finer.push_back(std::move(part));
      }
    }
    classes = std::move(finer);
  }
  std::vector<Expr> members;
  for (const KeyClass& each : classes) {
    const Terms terms = shape.property({}, [&](const Pattern& of) { return each.matched.contains(&of); });
    members.push_back(syntax.member(grammar_.viable(each.keys), terms));
  }
  return grammar_.choice(members);
}

}  // namespace silt
