// tests/test_server_schemas.py checks sampled replies with the jsonschema library. These also check what is let
// through.
#include <gmock/gmock.h>

#include <random>

#include "base/error.h"
#include "chat/reply_grammar.h"
#include "grammar/numbers.h"
#include "grammar/pattern.h"
#include "text/characters.h"

namespace silt {
namespace {

using Texts = std::vector<std::string>;

JsonValue json(std::string_view written) { return JsonValue::parse(written, "the test"); }

bool matches(Grammar& grammar, Expr start, std::string_view reply) {
  return grammar.is_complete(grammar.after(start, reply));
}

void expect_language(const ReplyShape& shape, const ReplyRules& rules, const Texts& inside, const Texts& outside) {
  Grammar grammar;
  const Expr start = reply_grammar(grammar, shape, rules);
  for (const std::string& reply : inside) EXPECT_TRUE(matches(grammar, start, reply)) << reply;
  for (const std::string& reply : outside) EXPECT_FALSE(matches(grammar, start, reply)) << reply;
}

void expect_schema(std::string_view schema, const Texts& inside, const Texts& outside) {
  SCOPED_TRACE(schema);
  expect_language({.schema = json(schema)}, {}, inside, outside);
}

TEST(Grammar, FollowsSchemas) {
  expect_schema("true", {"1.5e3", R"({"a": [null, {"\u00e9\n": -0.5}]})", "[\n  1,\n  \"😀\"\n]"},
                {"01", "[1,]", "{\"a\"}", "\"\n\"", "\"\xC3\"", R"("\ud800")", "[  1]", "1 "});
  expect_schema(R"({"properties": {"a": {}, "b": {"const": 1}, "c": false, "d": {}}, "required": ["b"]})",
                {R"({"b":1})", R"({"a": 2, "b": 1, "d": 3})"}, {"{}", R"({,"b":1})", R"({"b":1,"c":1})", R"({"b":2})"});
  expect_schema(R"({"type": "string", "minLength": 2, "maxLength": 3})", {R"("é😀")", R"("a\n\u0041")"},
                {R"("é")", R"("abcd")"});
  expect_schema(R"({"type": "array", "prefixItems": [{"type": "null"}], "items": {"enum": [1]}, "maxItems": 2})",
                {"[]", "[null]", "[null, 1]"}, {"[1]", "[null, 1, 1]"});
  expect_schema(R"({"type": "string", "enum": ["a", 1, "long"], "maxLength": 2})", {R"("a")"}, {"1", R"("long")"});
  expect_schema(R"({"anyOf": [{"type": "null"}, {"type": "array", "items": {"$ref": "#"}}]})", {"[[null, []]]"},
                {"[[1]]"});
  expect_schema(R"({"allOf": [{"$ref": "#/$defs/a~1b"}, {"maximum": 5}], "$defs": {"a/b": {"type": "integer",
                   "exclusiveMinimum": 3, "maximum": 9}}})",
                {"4", "5"}, {"3", "6", "4.5"});
}

TEST(Grammar, RefusesByName) {
  std::string bomb = R"({"anyOf": [{}, {}]})";
  for (int level = 0; level < 6; ++level) bomb = text(R"({{"allOf": [{0}, {0}]}})", bomb);
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"uniqueItems": true})", "'uniqueItems'"},
      {R"({"items": {"not": {}}})", "'not'"},
      {R"({"oneOf": [{"type": "integer"}, {"type": "number"}]})", "oneOf"},
      {R"({"$ref": "other.json"})", "does not point"},
      {R"({"$ref": "#"})", "loop"},
      {R"({"type": "text"})", "unknown type"},
      {R"({"pattern": "a(?=b) "})", "lookaround"},
      {R"({"type": "integer", "minimum": 1.2, "maximum": 1.8})", "no value fits"},
      {bomb, "too many combinations"}};
  for (const auto& [schema, cause] : cases) {
    const ReplyShape shape{.schema = json(schema)};
    EXPECT_THAT([&] { expect_language(shape, {}, {}, {}); }, testing::ThrowsMessage<Error>(testing::HasSubstr(cause)));
  }
}

TEST(Grammar, NumbersAreExactlyThoseInRange) {
  std::mt19937 random(1);
  const auto draw = [&] { return static_cast<int>(random() % 40001 - 20000) / static_cast<int>(1 + random() % 300); };
  for (int round = 0; round < 100; ++round) {
    Grammar grammar;
    const int low = draw();
    const int high = draw();
    const Expr whole = number_between(grammar, low, high, true);
    const Expr hundredths = number_between(grammar, low / 100.0, high / 100.0, false);
    for (const int value : {low - 1, low, high, high + 1, 0, draw(), draw(), draw()}) {
      const bool inside = value >= low && value <= high;
      ASSERT_EQ(matches(grammar, whole, std::to_string(value)), inside) << low << " " << value << " " << high;
      ASSERT_EQ(matches(grammar, hundredths, text("{}", value / 100.0)), inside) << low << " " << value << " " << high;
    }
  }
}

TEST(Grammar, CharactersAreExactlyThoseInRange) {
  std::mt19937 random(1);
  const auto draw = [&] { return static_cast<char32_t>(0x20 + random() % (0x10FFD0 >> random() % 14)); };
  for (int round = 0; round < 200; ++round) {
    Grammar grammar;
    const auto [first, last] = std::minmax({draw(), draw()});
    const Expr others = character_except(grammar, {{first, last}}, Spelling::bare);
    for (const char32_t code : {first, last, static_cast<char32_t>(last + 1), draw(), draw(), draw()}) {
      if (code >= 0xD800 && code <= 0xDFFF) continue;
      ASSERT_EQ(matches(grammar, others, to_utf8(code)), code < first || code > last);
    }
  }
}

TEST(Grammar, FollowsPatterns) {
  expect_schema(R"({"type": "string", "pattern": "^(?:[A-C\\d-]{2,3}|\"\\.é+)$|z"})",
                {R"("A-7")", R"("\".éé")", R"("a z a")"}, {R"("A")", R"("ABCA")", R"("\"xé")"});
}

TEST(Grammar, LeavesReasoningFree) {
  const JsonValue schema = json(R"({"const": 1})");
  expect_language({.schema = schema, .start = ReplyParser::Start::thinking}, {}, {"a <</thi</think>\n\n1"},
                  {"1", "a</think>b</think>1"});
  expect_language({.schema = schema, .start = ReplyParser::Start::answer, .may_think = true}, {},
                  {"1", "<think>a</think>1"}, {"a"});
}

TEST(Grammar, StrictCallsHaveTheirParametersOnceInAnyOrder) {
  const ReplyRules rules{
      .tools = {{"f", json(R"({"properties": {"a": {"type": "string"}, "b": {"type": "integer"}}, "required": ["a"]})"),
                 true},
                {"g", json(R"({"properties": {}})"), true}}};
  const auto call = [](const std::string& body) { return "<tool_call>\n" + body + "\n</tool_call>"; };
  const auto f = [&](const std::string& parameters) { return call("<function=f>\n" + parameters + "</function>"); };
  const std::string a = "<parameter=a>\n  \"<b>\n</parameter>\n";
  const std::string b = "<parameter=b>\n5\n</parameter>\n";
  const std::string g = call("<function=g>\n</function>");
  expect_language({.format = CallFormat::xml}, rules, {"Text", "Text\n\n" + f(a + b), f(b + a) + "\n" + g, f(a)},
                  {f(b), f(a + a), f(a + "<parameter=b>\nx\n</parameter>\n"), call("<function=g>\n\n\n</function>")});
  expect_language({.needs_call = true, .format = CallFormat::json}, rules,
                  {call(R"({"name": "f", "arguments": {"b": 5, "a": ""}})"), call(R"({"name": "g", "arguments": {}})")},
                  {"Text", call(R"({"name": "f", "arguments": {"b": 5}})")});
}

}  // namespace
}  // namespace silt
