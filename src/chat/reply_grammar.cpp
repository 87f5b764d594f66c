#include "chat/reply_grammar.h"

#include <algorithm>

#include "base/error.h"
#include "grammar/json_grammar.h"

namespace silt {
namespace {

Expr satisfiable(Expr expr) {
  if (expr == Expr::nothing) fail("no value fits the schema");
  return expr;
}

Expr xml_arguments(Grammar& grammar, Schema& schema, JsonGrammar& json) {
  const std::string value_end = "</parameter>";
  const Expr end = grammar.literal("</function>");
  const auto parameter = [&](Expr name, const JsonValue& value) {
    return grammar.sequence({grammar.literal("<parameter="), name, grammar.literal(">\n"),
                             json.bare_value(value, value_end), grammar.literal("\n")});
  };
  std::vector<Expr> options;
  for (const JsonValue& alternative : schema.alternatives(schema.root())) {
    if (const auto members = json.members(alternative)) {
      std::vector<Expr> parts;
      for (const auto& member : *members) parts.push_back(parameter(grammar.literal(member.name), *member.schema));
      options.push_back(json.in_any_order(parts, *members, Expr::empty, end));
    } else {
      const JsonValue* others = alternative.find("additionalProperties");
      const Expr name = compile_pattern(grammar, R"(^[\w.-]{1,64}$)", Spelling::bare);
      const Expr any = parameter(name, others ? *others : JsonValue(true));
      options.push_back(grammar.sequence({grammar.repeat(any, 0, Grammar::unbounded), end}));
    }
  }
  return grammar.choice(options);
}

Expr call_with(Grammar& grammar, CallFormat format, const std::string& name, const JsonValue& parameters) {
  JsonValue root = parameters.is_null() ? JsonValue::object({{"properties", JsonValue::object()}}) : parameters;
  Schema schema(root.set("type", "object"));
  JsonGrammar json(grammar, schema, JsonGrammar::Order::any);
  if (format == CallFormat::xml) {
    return grammar.sequence({grammar.literal("<function=" + name + ">\n"), xml_arguments(grammar, schema, json)});
  }
  return grammar.sequence({grammar.literal("{\"name\": " + JsonValue(name).dump() + ", \"arguments\": "),
                           json.value(schema.root()), grammar.literal("}")});
}

// A tool that is not strict was promised no more than a well-formed call.
Expr call_of(Grammar& grammar, CallFormat format, const Tool& tool) {
  try {
    return satisfiable(call_with(grammar, format, tool.name, tool.parameters));
  } catch (const Error& error) {
    if (tool.strict) fail("the strict tool '{}': {}", printable(tool.name), error.what());
    return call_with(grammar, format, tool.name, JsonValue::object());
  }
}

Expr answer_grammar(Grammar& grammar, const ReplyShape& shape, const ReplyRules& rules) {
  std::vector<Expr> tools;
  tools.reserve(rules.tools.size());
  for (const Tool& tool : rules.tools) tools.push_back(call_of(grammar, shape.format, tool));
  const Expr open = grammar.literal("<tool_call>");
  const Expr line = grammar.literal("\n");
  const Expr call = grammar.sequence({line, grammar.choice(tools), grammar.literal("\n</tool_call>")});
  const Expr calls =
      grammar.sequence({call, grammar.repeat(grammar.sequence({line, open, call}), 0, rules.max_calls - 1)});
  if (shape.needs_call) return grammar.sequence({open, calls});
  if (!shape.schema) return grammar.until("<tool_call>", calls, true);
  Schema schema(*shape.schema);
  const Expr value = satisfiable(JsonGrammar(grammar, schema, JsonGrammar::Order::schema).value(schema.root()));
  return grammar.choice({value, grammar.sequence({open, calls})});
}

}  // namespace

bool needs_grammar(const ReplyShape& shape, const ReplyRules& rules) {
  return shape.schema || shape.needs_call || std::ranges::any_of(rules.tools, &Tool::strict);
}

Expr reply_grammar(Grammar& grammar, const ReplyShape& shape, const ReplyRules& rules) {
  const Expr answer = answer_grammar(grammar, shape, rules);
  const Expr thought =
      grammar.until("</think>", grammar.sequence({grammar.repeat(grammar.literal("\n"), 0, 2), answer}));
  if (shape.start == ReplyParser::Start::thinking) return thought;
  if (shape.start == ReplyParser::Start::raw || !shape.may_think) return answer;
  return grammar.choice({answer, grammar.sequence({grammar.literal("<think>"), thought})});
}

}  // namespace silt
