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

JsonValue arguments_schema(const JsonValue& parameters) {
  JsonValue root = parameters.is_null() ? JsonValue::object({{"properties", JsonValue::object()}}) : parameters;
  return root.set("type", "object");
}

// The XML format has no escapes, so a value may not hold what CallParser would take for its end.
class XmlSyntax {
 public:
  explicit XmlSyntax(Grammar& grammar) : grammar_(grammar) {
    const auto word = [&](std::string_view letters) { return grammar.literal(letters); };
    const Expr gap = grammar.repeat(grammar.one_of(" \t\r\n"), 0, Grammar::unbounded);
    const Expr line_start = grammar.sequence({grammar.optional(grammar.sequence({Expr::everything, word("\n")})),
                                              grammar.repeat(grammar.one_of(" \t"), 0, Grammar::unbounded)});
    const Expr closer =
        grammar.sequence({grammar.choice({word("</parameter>"), word("</function>"), word("</tool_call>")}), gap});
    const Expr opener = grammar.choice({word("<parameter="), word("<function=")});
    const Expr after_closer = grammar.choice({opener, word("</tool_call>"), grammar.repeat(closer, 4, 4)});
    const Expr markup = grammar.choice({grammar.sequence({line_start, opener, Expr::everything}),
                                        grammar.containing(grammar.sequence({closer, after_closer}))});
    const Expr closers = grammar.repeat(closer, 0, Grammar::unbounded);
    before_closer_ = grammar.complement(
        grammar.choice({markup, grammar.sequence({line_start, word("</parameter>"), gap, closers})}));
    before_other_ = grammar.complement(grammar.choice(
        {markup, grammar.sequence({Expr::everything, closer}), grammar.sequence({Expr::everything, word("\n")})}));
  }

  JsonGrammar::ObjectSyntax for_arguments(JsonGrammar& json) {
    const auto member = [this, &json](Expr key, const Terms& terms) {
      return grammar_.sequence(
          {grammar_.literal("<parameter="), key, grammar_.literal(">\n"), value(json.bare_value(terms))});
    };
    // The parser trims a name and drops quotes around it.
    const Expr edge = character_in(grammar_,
                                   codes_outside({{0, ' '},
                                                  {'"', '"'},
                                                  {'<', '<'},
                                                  {'>', '>'},
                                                  {0x7F, 0xA0},
                                                  {0x1680, 0x1680},
                                                  {0x2000, 0x205F},
                                                  {0x3000, 0x3000}}),
                                   Spelling::bare);
    const Expr inner = grammar_.repeat(grammar_.choice({edge, grammar_.one_of(" \"")}), 0, longest_key - 2);
    const Expr keys = grammar_.sequence({edge, grammar_.optional(grammar_.sequence({inner, edge}))});
    return {Spelling::bare, keys, member, Expr::empty, Expr::empty, grammar_.literal("</function>")};
  }

 private:
  static constexpr int longest_key = 64;

  // With its end. As a model's slips would otherwise become part of the value, the closing tag may also come twice, or
  // on the value's last line.
  Expr value(Expr bare) {
    if (!grammar_.is_complete(bare)) {  // a model that closes it at once must be made to write something else
      bare = grammar_.without(bare, grammar_.sequence({grammar_.literal("</parameter>"), Expr::everything}));
    }
    const Expr closer = grammar_.literal("</parameter>\n");
    const Expr closers = grammar_.repeat(closer, 1, 2);
    return grammar_.choice(
        {grammar_.sequence({grammar_.all_of({bare, before_closer_}), grammar_.literal("\n"), closers}),
         grammar_.sequence({grammar_.all_of({bare, before_other_}), closer}),
         grammar_.is_complete(bare) ? closers : Expr::nothing});
  }

  Grammar& grammar_;
  Expr before_closer_;  // the values that may stand before a closing tag on its own line
  Expr before_other_;   // and before one on their last line
};

class CallGrammar {
 public:
  CallGrammar(Grammar& grammar, CallFormat format, const ReplyRules& rules)
      : grammar_(grammar), format_(format), xml_(grammar) {
    std::vector<Expr> calls;
    std::vector<Expr> heads;
    for (const Tool& tool : rules.tools) {
      heads.push_back(head(tool.name));
      calls.push_back(grammar.sequence({heads.back(), rest_of_call(tool)}));
    }
    const bool is_tagged = format != CallFormat::bare_json;
    const Expr open = grammar.literal(is_tagged ? "<tool_call>\n" : "");
    const Expr body = grammar.sequence({grammar.choice(calls), grammar.literal(is_tagged ? "\n</tool_call>" : "")});
    const Expr further = grammar.sequence({grammar.literal("\n"), open, body});
    const Expr untagged = grammar.sequence({body, grammar.repeat(further, 0, std::max(rules.max_calls - 1, 0))});
    calls_ = grammar.sequence({open, untagged});

    // Text is free until a tag, or until a line that begins like a call.
    const Expr line_start = grammar.optional(grammar.sequence({Expr::everything, grammar.literal("\n")}));
    const Expr untagged_head = format == CallFormat::json ? Expr::nothing : grammar.choice(heads);
    const Expr free = grammar.complement(
        grammar.choice({is_tagged ? grammar.containing(grammar.literal("<tool_call>")) : Expr::nothing,
                        grammar.sequence({line_start, untagged_head, Expr::everything})}));
    text_or_calls_ =
        grammar.choice({free, is_tagged ? grammar.sequence({free, calls_}) : Expr::nothing,
                        format == CallFormat::json ? Expr::nothing
                                                   : grammar.sequence({grammar.all_of({free, line_start}), untagged})});
  }

  Expr calls() const { return calls_; }
  Expr text_or_calls() const { return text_or_calls_; }

 private:
  Expr space() { return grammar_.optional(grammar_.literal(" ")); }

  Expr head(const std::string& name) {
    if (format_ == CallFormat::xml) return grammar_.literal("<function=" + name + ">");
    return grammar_.sequence({grammar_.literal("{\"name\":"), space(), grammar_.literal(JsonValue(name).dump() + ",")});
  }

  // A tool that is not strict was promised no more than a well-formed call.
  Expr rest_of_call(const Tool& tool) {
    try {
      return satisfiable(rest_of_call(tool.parameters));
    } catch (const Error& error) {
      if (tool.strict) fail("the strict tool '{}': {}", printable(tool.name), error.what());
      return rest_of_call(JsonValue::object());
    }
  }

  Expr rest_of_call(const JsonValue& parameters) {
    Schema schema(arguments_schema(parameters));
    JsonGrammar json(grammar_, schema, JsonGrammar::Order::any);
    if (format_ == CallFormat::xml)
      return grammar_.sequence({grammar_.literal("\n"), json.arguments(xml_.for_arguments(json))});
    const Expr key = grammar_.literal(format_ == CallFormat::bare_json ? "\"parameters\":" : "\"arguments\":");
    return grammar_.sequence({space(), key, space(), json.arguments(json.json_syntax()), grammar_.literal("}")});
  }

  Grammar& grammar_;
  CallFormat format_;
  XmlSyntax xml_;
  Expr calls_;
  Expr text_or_calls_;
};

Expr answer_grammar(Grammar& grammar, const ReplyShape& shape, const ReplyRules& rules) {
  const CallGrammar calls(grammar, shape.format, rules);
  if (shape.needs_call) return calls.calls();
  if (!shape.schema) return calls.text_or_calls();
  Schema schema(*shape.schema);
  const Expr value = satisfiable(JsonGrammar(grammar, schema, JsonGrammar::Order::schema).value({{&schema.root()}}));
  return grammar.choice({value, rules.max_calls == 0 ? Expr::nothing : calls.calls()});
}

std::optional<std::string> fault_of(const JsonValue& schema, const std::string& written, std::string_view what) {
  try {
    const std::optional<std::string> fault = Schema(schema).find_fault(JsonValue::parse(written, "it"));
    return fault ? std::optional(text("{} does not fit its schema: {}", what, *fault)) : std::nullopt;
  } catch (const Error& error) {
    return text("{} cannot be validated: {}", what, error.what());
  }
}

}  // namespace

bool needs_grammar(const ReplyShape& shape, const ReplyRules& rules) {
  return shape.schema || shape.needs_call || (rules.max_calls > 0 && std::ranges::any_of(rules.tools, &Tool::strict));
}

Expr reply_grammar(Grammar& grammar, const ReplyShape& shape, const ReplyRules& rules) {
  const Expr answer = answer_grammar(grammar, shape, rules);
  const Expr close = grammar.literal("</think>");
  const Expr thought = grammar.sequence(
      {grammar.complement(grammar.containing(close)), close, grammar.repeat(grammar.literal("\n"), 0, 2), answer});
  if (shape.start == ReplyParser::Start::thinking) return thought;
  if (shape.start == ReplyParser::Start::raw || !shape.may_think) return answer;
  const Expr open = grammar.literal("<think>");
  return grammar.choice(
      {grammar.without(answer, grammar.sequence({open, Expr::everything})), grammar.sequence({open, thought})});
}

ReplyCheck::ReplyCheck(std::optional<JsonValue> schema, bool needs_call, const ReplyRules& rules)
    : schema_(std::move(schema)), needs_call_(needs_call) {
  for (const Tool& tool : rules.tools) {
    if (tool.strict) strict_tools_.emplace(tool.name, arguments_schema(tool.parameters));
  }
}

void ReplyCheck::add(const ReplyDelta& delta) {
  for (const ReplyPiece& piece : delta) {
    if (piece.kind == ReplyPiece::Kind::answer && schema_) answer_ += piece.text;
    if (piece.kind == ReplyPiece::Kind::call) calls_.push_back({.name = piece.text});
    if (piece.kind == ReplyPiece::Kind::arguments) calls_.back().arguments += piece.text;
  }
}

std::optional<std::string> ReplyCheck::find_fault() const {
  for (const ToolCall& call : calls_) {
    const auto tool = strict_tools_.find(call.name);
    if (tool == strict_tools_.end()) continue;
    if (auto fault = fault_of(tool->second, call.arguments, text("the call of '{}'", printable(call.name))))
      return fault;
  }
  if (!calls_.empty()) return {};
  if (needs_call_) return "the reply ended without the tool call that was required";
  return schema_ ? fault_of(*schema_, answer_, "the reply") : std::nullopt;
}

}  // namespace silt
