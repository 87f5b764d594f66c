#include "chat/reply_grammar.h"

#include <gmock/gmock.h>

#include <random>

#include "base/error.h"
#include "grammar/schema.h"

namespace silt {
namespace {

using Texts = std::vector<std::string>;

JsonValue read_json(std::string_view written) { return JsonValue::parse(written, "the test"); }

void expect_language(const ReplyShape& shape, const ReplyRules& rules, const Texts& inside, const Texts& outside) {
  Grammar grammar;
  const Expr start = reply_grammar(grammar, shape, rules);
  for (const std::string& reply : inside) EXPECT_TRUE(grammar.matches(start, reply)) << reply;
  for (const std::string& reply : outside) EXPECT_FALSE(grammar.matches(start, reply)) << reply;
}

// The grammar and the validator must agree on both.
void expect_schema(std::string_view source, const Texts& valid, const Texts& invalid) {
  SCOPED_TRACE(source);
  expect_language({.schema = read_json(source)}, {}, valid, invalid);
  Schema schema(read_json(source));
  for (const std::string& reply : valid) EXPECT_EQ(schema.find_fault(read_json(reply)), std::nullopt) << reply;
  for (const std::string& reply : invalid) EXPECT_NE(schema.find_fault(read_json(reply)), std::nullopt) << reply;
}

void expect_strings(const JsonValue& keywords, Texts valid, Texts invalid) {
  for (Texts* texts : {&valid, &invalid}) {
    for (std::string& each : *texts) each = JsonValue(each).dump();
  }
  expect_schema(JsonValue(keywords).set("type", "string").dump(), valid, invalid);
}

void expect_pattern(const char* pattern, const Texts& valid, const Texts& invalid) {
  expect_strings(JsonValue::object({{"pattern", pattern}}), valid, invalid);
}

void expect_format(const char* format, const Texts& valid, const Texts& invalid) {
  expect_strings(JsonValue::object({{"format", format}}), valid, invalid);
}

TEST(ReplyGrammar, WritesOnlyJson) {
  expect_language({.schema = true}, {},
                  {"1.5e3", R"({"a": [null, {"\u00e9\n\ud83d\ude00": -0.5}]})", "[\n  1,\n  \"😀\"\n]"},
                  {"01", "[1,]", "{\"a\"}", "\"\n\"", "\"\xC3\"", R"("\ud800")", "[  1]", "1 ", "1e999"});
}

TEST(ReplyGrammar, FollowsNumbers) {
  expect_schema(R"({"type": "integer", "minimum": 0, "maximum": 18446744073709551615})", {"18446744073709551615"},
                {"18446744073709551616", "-1", "1.5"});
  expect_schema(R"({"type": "number", "exclusiveMinimum": 0, "maximum": 1})", {"1e-12", "0.1234567890123456", "1.0"},
                {"0", "0.0", "1e1", "1.0000000001"});
  expect_schema(R"({"type": "number", "minimum": 2, "exclusiveMinimum": true})", {"2.5"}, {"2"});
  expect_schema(R"({"type": "number", "multipleOf": 0.01})", {"0.07", "-19.99", "5", "1.500"}, {"0.075"});
  expect_schema(R"({"type": "integer", "allOf": [{"multipleOf": 1.5}, {"multipleOf": 2}]})", {"0", "-12"}, {"3", "4"});
  expect_schema(R"({"oneOf": [{"type": "integer"}, {"type": "number"}]})", {"0.5"}, {"1", "1.0"});
  expect_language({.schema = read_json(R"({"type": "number", "exclusiveMinimum": 0.1})")}, {}, {"0.10000000000000002"},
                  {"0.100000000000000000001"});
}

TEST(ReplyGrammar, FollowsPatterns) {
  expect_pattern(R"(^(?:[A-C\d-]{2,3}|"\.é+)$|z)", {"A-7", "\".éé", "a\nz a"}, {"A", "ABCA", "\"xé"});
  expect_pattern(R"(\S)", {"two\nlines", "é", "\n<"}, {"", " \n"});
  expect_pattern(R"(^[\s\S]{2}[\w\W][^\s]$)", {"é\n中ü"}, {"abc "});
  expect_pattern(R"(^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$)", {"-1.50", ".5"}, {"", "-.", "1e3"});
  expect_pattern(R"(^(?!\.)(?!.*\.\.)[\w.]+@\w+$)", {"a.b@c"}, {".a@c", "a..b@c"});
  expect_pattern(R"(^((?!no).)*$)", {"on", ""}, {"a no"});
  expect_pattern(R"(^\p{Lu}\P{Lu}*(?<x>\p{Extended_Pictographic}|\u{41}|\ud83d\ude01)$)", {"Éa😀", "BA"}, {"é😀"});
  expect_pattern(R"((?i)^yes{$)", {"YeS{"}, {"no{"});
  expect_strings(read_json(R"({"pattern": "^[a-z]+@x$", "minLength": 4, "maxLength": 5})"), {"ab@x"},
                 {"a@x", "abcd@x"});
  expect_schema(R"({"type": "string", "minLength": 2, "maxLength": 3})", {R"("é😀")", R"("a\n\u0041")"},
                {R"("é")", R"("abcd")"});
}

TEST(ReplyGrammar, FollowsFormats) {
  expect_format("date", {"2024-02-29", "0987-01-31"}, {"2023-02-29", "0000-01-01"});
  expect_format("duration", {"P1Y2D", "PT1.5S", "P3W"}, {"P", "P1DT", "P1W2D"});
  expect_format("uri", {"https://u@[::1]:80/a%20b?q=/#f", "urn:isbn:1"}, {"example.org", "http://a b", "http://a/%2"});
  expect_format("uri-reference", {"../a", "", "#f"}, {"a b", ":a"});
  expect_format("ipv6", {"::", "1::", "::ffff:1.2.3.4", "1:2:3:4:5:6:7:8", "1:2:3:4:5:6::8"},
                {"1::2::3", "1:2:3:4:5:6:7::8"});
  expect_format("email", {"o'neil+x@a-b.example"}, {"a..b@c.d", "a@-b.c"});
  expect_format("uuid", {"123E4567-e89b-12d3-a456-426614174000"}, {"123"});
  expect_strings(read_json(R"({"format": "email", "maxLength": 6})"), {"a@b.cd"}, {"abc", "ab@c.de"});
  expect_strings(read_json(R"({"format": "time", "pattern": "^\\d\\d:\\d\\d$"})"), {"12:30"}, {"12:30:00Z"});
}

TEST(ReplyGrammar, FollowsArrays) {
  expect_schema(R"({"type": "array", "prefixItems": [{"type": "null"}], "items": {"enum": [1]}, "maxItems": 2})",
                {"[]", "[null]", "[null, 1]"}, {"[1]", "[null, 1, 1]"});
  expect_schema(R"({"items": [{"type": "null"}], "additionalItems": false})", {"[null]"}, {"[null, null]"});
  expect_schema(R"({"items": {"type": "string"}, "additionalItems": false})", {R"(["a", "b"])"}, {"[1]"});
  expect_schema(R"({"contains": {"const": 1}, "maxContains": 1, "maxItems": 2})", {"[2, 1]"},
                {"[]", "[1, 1]", "[2, 2]"});
  expect_schema(R"({"uniqueItems": true})", {R"([1, 12, "1", [1], {"é": 1}, {"é": 2}, "a", "ab"])"},
                {"[1, 2, 1.0]", R"(["é", "\u00e9"])", R"([{"a": [1]}, { "a":[ 1 ] }])", "[150, 1.5e2]"});
}

TEST(ReplyGrammar, EndsAnArrayWhoseValuesAreUsedUp) {
  Grammar grammar;
  Expr state =
      reply_grammar(grammar, {.schema = read_json(R"({"items": {"enum": ["a", "b"]}, "uniqueItems": true})")}, {});
  for (const char byte : std::string_view(R"(["a", "b", )")) state = grammar.after(state, byte);
  EXPECT_EQ(grammar.after(state, '"'), Expr::nothing);
  EXPECT_EQ(state, Expr::nothing);
}

TEST(ReplyGrammar, FollowsObjects) {
  expect_schema(R"({"properties": {"a": {}, "b": {"const": 1}, "c": false, "d": {}}, "required": ["b"]})",
                {R"({"b":1})", R"({"a": 2, "b": 1, "d": 3})"}, {"{}", R"({"b":1,"c":1})", R"({"b":2})"});
  expect_schema(R"({"properties": {"a": {"type": "null"}}, "additionalProperties": {"type": "string"}})",
                {R"({"colour": "red"})", R"({"a": null, "ab": "", "": ""})"}, {R"({"a": "x"})", R"({"b": 1})"});
  expect_schema(R"({"properties": {"x-a": {"minimum": 5}}, "additionalProperties": false,
                    "patternProperties": {"^x-": {"type": "integer"}, "z$": {"maximum": 1}}})",
                {R"({"x-a": 5, "x-b": 2, "z": "s", "x-z": 1})"}, {R"({"x-a": 5.5})", R"({"x-z": 2})", R"({"y": 1})"});
  expect_schema(R"({"propertyNames": {"enum": ["a", "b", "c"]}, "minProperties": 1, "maxProperties": 2})",
                {R"({"b": 1})"}, {"{}", R"({"d": 1})", R"({"a": 1, "b": 1, "c": 1})"});
  expect_schema(R"({"properties": {"a": {}, "b": {}}, "dependentRequired": {"a": ["b"]}})",
                {"{}", R"({"b": 1})", R"({"a": 1, "b": 1})"}, {R"({"a": 1})"});
  expect_schema(R"({"allOf": [{"properties": {"a": {}}}], "unevaluatedProperties": {"type": "null"}})",
                {R"({"a": 1, "b": null})"}, {R"({"b": 1})"});
  expect_language({.schema = read_json(R"({"properties": {"a": {}}})")}, {}, {R"({"a": 1})"}, {R"({"a": 1, "b": 1})"});
}

TEST(ReplyGrammar, FollowsCombinations) {
  expect_schema(R"({"allOf": [{"enum": ["a", "b"]}, {"enum": ["b", "c"]}]})", {R"("b")"}, {R"("a")", R"("c")"});
  expect_schema(R"({"type": "string", "enum": ["a", 1, "long"], "maxLength": 2})", {R"("a")"}, {"1", R"("long")"});
  expect_schema(R"({"anyOf": [{"type": "null"}, {"type": "array", "items": {"$ref": "#"}}]})", {"[[null, []]]"},
                {"[[1]]"});
  expect_schema(
      R"({"$ref": "#/$defs/a~1b%20c", "x-hint": 1, "maximum": 5, "$defs": {"a/b c": {"$ref": "#n", "x-hint": 2},
                    "d": {"$anchor": "n", "type": "integer", "exclusiveMinimum": 3}}})",
      {"4", "5"}, {"3", "6", "4.5"});
  expect_schema(
      R"({"properties": {"r": {}, "w": {}, "h": {}}, "oneOf": [{"required": ["r"]}, {"required": ["w", "h"]}]})",
      {R"({"r": 1, "w": 1})", R"({"w": 1, "h": 1})"}, {"{}", R"({"r": 1, "w": 1, "h": 1})"});
  expect_schema(R"({"not": {"anyOf": [{"enum": [null, 1, "a"]}, {"type": "string", "pattern": "^b"}]}})",
                {"12", R"("ab")", "true"}, {"null", "1.0", R"("a")", R"("bc")"});
  expect_schema(R"({"properties": {"k": {"type": "string"}, "v": {}}, "required": ["k", "v"],
                    "if": {"properties": {"k": {"const": "n"}}}, "then": {"properties": {"v": {"type": "number"}}},
                    "else": {"properties": {"v": {"type": "null"}}}})",
                {R"({"k": "n", "v": 1})", R"({"k": "no", "v": null})"},
                {R"({"k": "n", "v": null})", R"({"k": "", "v": 1})"});
}

TEST(ReplyGrammar, RefusesByName) {
  std::string bomb = R"({"anyOf": [{}, {}]})";
  for (int level = 0; level < 6; ++level) bomb = text(R"({{"allOf": [{0}, {0}]}})", bomb);
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"$ref": "other.json"})", "does not point"},
      {R"({"not": {"$ref": "#"}})", "loop"},
      {R"({"$dynamicRef": "#a"})", "'$dynamicRef'"},
      {R"({"type": "text"})", "unknown type"},
      {R"({"minLength": "1"})", "'minLength'"},
      {R"({"multipleOf": 0})", "'multipleOf'"},
      {R"({"pattern": "a(b"})", "open end"},
      {R"({"pattern": "\\p{Nonsense}"})", "unknown property"},
      {R"({"type": "integer", "minimum": 1.2, "maximum": 1.8})", "no value fits"},
      {R"({"type": "string", "format": "uuid", "maxLength": 35})", "no value fits"},
      {bomb, "too many combinations"}};
  for (const auto& [schema, cause] : cases) {
    const ReplyShape shape{.schema = read_json(schema)};
    EXPECT_THAT([&] { expect_language(shape, {}, {}, {}); }, testing::ThrowsMessage<Error>(testing::HasSubstr(cause)));
  }
}

TEST(ReplyGrammar, LeavesReasoningFree) {
  const JsonValue schema = read_json(R"({"const": 1})");
  expect_language({.schema = schema, .start = ReplyParser::Start::thinking}, {}, {"a <</thi</think>\n\n1"},
                  {"1", "a</think>b</think>1"});
  expect_language({.schema = schema, .start = ReplyParser::Start::answer, .may_think = true}, {},
                  {"1", "<think>a</think>1"}, {"a"});
}

std::string tagged(const std::string& body) { return "<tool_call>\n" + body + "\n</tool_call>"; }

TEST(ReplyGrammar, StrictCallsHaveTheirParametersOnceInAnyOrder) {
  const JsonValue parameters =
      read_json(R"({"properties": {"a": {"type": "string"}, "b": {"type": "integer"}}, "required": ["a"]})");
  const ReplyRules rules{.tools = {{"f", parameters, true}, {"g", read_json(R"({"properties": {}})"), true}}};
  const auto f = [&](const std::string& written) { return tagged("<function=f>\n" + written + "</function>"); };
  const std::string a = "<parameter=a>\n  \"<b>\n</parameter>\n";
  const std::string b = "<parameter=b>\n5\n</parameter>\n";
  const std::string g = tagged("<function=g>\n</function>");
  expect_language({.format = CallFormat::xml}, rules, {"Text", "Text\n\n" + f(a + b), f(b + a) + "\n" + g, f(a)},
                  {f(b), f(a + a), f(a + "<parameter=b>\nx\n</parameter>\n"), tagged("<function=g>\n\n\n</function>"),
                   "<function=f>\n</function>"});
  expect_language(
      {.needs_call = true, .format = CallFormat::json}, rules,
      {tagged(R"({"name": "f", "arguments": {"b": 5, "a": ""}})"), tagged(R"({"name": "g", "arguments": {}})")},
      {"Text", tagged(R"({"name": "f", "arguments": {"b": 5}})")});
  expect_language({.format = CallFormat::bare_json}, rules,
                  {"Text", R"({"name": "Ann", "age": 3})",
                   "So:\n"
                   R"({"name": "f", "parameters": {"a": ""}})"},
                  {R"({"name": "f", "parameters": {"b": 5}})", R"({"name": "g", "parameters": {}} Text)"});
}

// The arguments that a client gets of a forced call, if the grammar lets it be written.
std::optional<JsonValue> forced_arguments(Grammar& grammar, Expr start, const ReplyRules& rules,
                                          const std::string& written) {
  if (!grammar.matches(start, written)) return {};
  ReplyReader reader(ReplyParser::Start::raw, rules);
  reader.feed(written);
  reader.finish();
  EXPECT_EQ(reader.text().answer, "") << written;
  return reader.calls().size() == 1 ? read_json(reader.calls()[0].arguments) : JsonValue();
}

TEST(ReplyGrammar, BareValuesMayLookLikeMarkup) {
  for (const char* keywords : {"", R"(, "minLength": 1)", R"(, "maxLength": 64)", R"(, "pattern": "\\S")"}) {
    const JsonValue parameters = read_json(text(R"({{"properties": {{"a": {{"type": "string"{}}}}}}})", keywords));
    const ReplyRules rules{.tools = {{"f", parameters, true}}, .format = CallFormat::xml};
    Grammar grammar;
    const Expr start = reply_grammar(grammar, {.needs_call = true, .format = CallFormat::xml}, rules);
    const auto call = [&](const std::string& value) {
      return forced_arguments(grammar, start, rules,
                              tagged("<function=f>\n<parameter=a>\n" + value + "\n</parameter>\n</function>"));
    };
    for (const char* value : {"<ul>\n<li>a</li>\n</ul>", "x = \"</parameter>\"\nprint(x)", "a\n</parameter>\nb",
                              "\né\n", "a\n</function>\nb", "a</parameter></function>x", "<tool_call>"}) {
      EXPECT_EQ(call(value), JsonValue::object({{"a", value}})) << keywords << value;
    }
    const bool may_be_empty = call("").has_value();
    EXPECT_EQ(call("</parameter>"), may_be_empty ? std::optional(JsonValue::object({{"a", ""}})) : std::nullopt);
  }
}

TEST(ReplyGrammar, TheParserReadsEveryForcedCallAsItWasWritten) {
  const JsonValue parameters = read_json(R"({"properties": {"a": {"type": "string"}, "b": {"type": "string"}}})");
  const ReplyRules rules{.tools = {{"f", parameters, true}}, .format = CallFormat::xml};
  Grammar grammar;
  const Expr start = reply_grammar(grammar, {.needs_call = true, .format = CallFormat::xml}, rules);
  constexpr std::array pieces{"x",
                              "x",
                              "\n",
                              "\n",
                              " ",
                              "<",
                              "`",
                              "{",
                              "</parameter>",
                              "</function>",
                              "</tool_call>",
                              "<tool_call>",
                              "<parameter=c>",
                              "<function=f>"};
  std::mt19937 random(1);
  int allowed = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string written = "<function=f>\n";
    JsonValue expected = JsonValue::object();
    for (const char* key : {"a", "b"}) {
      std::string value = round % 2 == 0 ? "v" : "";
      for (size_t left = random() % 6; left > 0; --left) value += pieces[random() % pieces.size()];
      if (value.ends_with("</parameter>")) value += "v";  // or it could be a doubled tag
      expected.set(key, value);
      written += text("<parameter={}>\n{}\n</parameter>\n", key, value);
    }
    const std::optional<JsonValue> arguments = forced_arguments(grammar, start, rules, tagged(written + "</function>"));
    allowed += arguments ? 1 : 0;
    if (arguments) {
      ASSERT_EQ(arguments->dump(), expected.dump()) << written;
    }
  }
  EXPECT_GT(allowed, 1000);
}

TEST(ReplyCheck, FindsWhatTheGrammarLetsThrough) {
  using enum ReplyPiece::Kind;
  const auto fault = [](const ReplyShape& shape, const ReplyRules& rules, const ReplyDelta& reply) {
    ReplyCheck check(shape.schema, shape.needs_call, rules);
    check.add(reply);
    return check.find_fault().value_or("");
  };
  const JsonValue doubled = read_json(R"({"properties": {"a": {"items": {"pattern": "^(.)\\1$"}}}})");
  EXPECT_EQ(fault({.schema = doubled}, {}, {{reasoning, "Hm"}, {answer, R"({"a": ["xx"]})"}}), "");
  EXPECT_EQ(fault({.schema = doubled}, {}, {{answer, R"({"a": ["xx", "xy"]})"}}),
            "the reply does not fit its schema: /a/1 breaks 'pattern'");
  EXPECT_THAT(fault({.schema = doubled}, {}, {{answer, R"({"a": [)"}}), testing::HasSubstr("not valid JSON"));
  const ReplyRules rules{.tools = {{"strict", doubled, true}, {"loose", doubled}}};
  EXPECT_EQ(fault({}, rules, {{call, "loose"}, {arguments, R"({"a": ["xy"]})"}}), "");
  EXPECT_THAT(fault({}, rules, {{call, "strict"}, {arguments, R"({"a": ["xy"]})"}}), testing::HasSubstr("of 'strict'"));
  EXPECT_THAT(fault({.needs_call = true}, rules, {}), testing::HasSubstr("without the tool call"));
}

}  // namespace
}  // namespace silt
