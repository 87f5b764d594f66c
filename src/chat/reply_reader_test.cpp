#include "chat/reply_reader.h"

#include <gtest/gtest.h>

#include <functional>
#include <random>

#include "text/characters.h"

namespace silt {
namespace {

using Start = ReplyParser::Start;

ReplyRules with_tools() {
  return {.tools = {{"f", JsonValue::parse(R"({"properties": {"s": {"type": "string"}, "n": {"type": "integer"},
      "list": {"anyOf": [{"$ref": "#/$defs/list"}, {"type": "null"}]}, "maybe": {"type": ["string", "null"]},
      "flag": {"type": "boolean"}}, "$defs": {"list": {"type": "array"}}})",
                                           "the test")}}};
}

// "reasoning|answer|call|call...", with "..." after a call that has not ended.
std::string read_in_pieces(std::string_view reply, const std::function<size_t()>& next_size, Start start,
                           const ReplyRules& rules, ReplyEnd ending) {
  using enum ReplyPiece::Kind;
  ReplyReader reader(start, rules);
  std::string thought, said, calls;
  bool is_open = false;
  const auto add = [&](const ReplyDelta& delta) {
    for (const ReplyPiece& piece : delta) {
      EXPECT_EQ(is_open, piece.kind == arguments || piece.kind == call_end) << reply;
      is_open = piece.kind == call || piece.kind == arguments;
      (piece.kind == reasoning ? thought
       : piece.kind == answer  ? said
                               : calls) += (piece.kind == call ? "|" : "") + piece.text;
    }
  };
  for (size_t at = 0, size = 0; at < reply.size() && !reader.is_done(); at += size) {
    size = next_size();
    add(reader.feed(reply.substr(at, size)));
  }
  add(reader.finish(ending));
  EXPECT_EQ(reader.text().reasoning + "|" + reader.text().answer, thought + "|" + said);
  return thought + "|" + said + calls + (is_open ? "..." : "");
}

// However the reply is cut into tokens.
std::string read(const std::string& reply, Start start = Start::answer, const ReplyRules& rules = with_tools(),
                 ReplyEnd ending = ReplyEnd::stopped) {
  std::string whole = read_in_pieces(reply, [&] { return reply.size(); }, start, rules, ending);
  std::mt19937 random(reply.size());
  for (const size_t longest : {1, 3, 14}) {
    EXPECT_EQ(read_in_pieces(reply, [&] { return 1 + random() % longest; }, start, rules, ending), whole) << reply;
  }
  return whole;
}

std::string read_cut_off(const std::string& reply) {
  return read(reply, Start::answer, with_tools(), ReplyEnd::cut_off);
}

std::string parameter(const std::string& name, const std::string& value) {
  return "<parameter=" + name + ">\n" + value + "\n</parameter>\n";
}

std::string call(const std::string& parameters = "") {
  return "<tool_call>\n<function=f>\n" + parameters + "</function>\n</tool_call>";
}

TEST(ReplyReader, ValuesTakeTheTypesOfTheirSchemaInAnyOrder) {
  EXPECT_EQ(read(call(parameter("list", "[1, \"a\"]") + parameter("n", "123") + parameter("s", "123"))),
            R"(||f{"list": [1, "a"], "n": 123, "s": "123"})");
  EXPECT_EQ(read(call(parameter("flag", "True") + parameter("list", "None") + parameter("maybe", "7"))),
            R"(||f{"flag": true, "list": null, "maybe": "7"})");
  EXPECT_EQ(read(call(parameter("maybe", "null") + parameter("s", "\"a\"") + parameter("other", "2"))),
            R"(||f{"maybe": null, "s": "\"a\"", "other": 2})");
}

TEST(ReplyReader, ValuesKeepTheirSpaceAndTags) {
  EXPECT_EQ(read(call(parameter("s", "\n    a </parameter> </tool_call> \n"))),
            R"(||f{"s": "\n    a </parameter> </tool_call> \n"})");
  EXPECT_EQ(read(R"(<tool_call>{"name": "f", "arguments": {"s": "\"</tool_call>"}}</tool_call>)"),
            R"(||f{"s": "\"</tool_call>"})");
}

TEST(ReplyReader, CallsFollowTextAndEachOther) {
  EXPECT_EQ(read("Looking.\n\n" + call() + "\n" + call(parameter("n", "1")) + "\n"), R"(|Looking.|f{}|f{"n": 1})");
  EXPECT_EQ(read("<tool_call>\n<function=f>\n</function>\n"), "||f{}");
}

TEST(ReplyReader, ValuesMayBeBlankOrInPython) {
  EXPECT_EQ(read(call(parameter("n", "") + parameter("s", "") + parameter("list", " "))), R"(||f{"s": ""})");
  EXPECT_EQ(read(call(parameter("list", "['a', {'b': None}]") + parameter("s", "['a']"))),
            R"(||f{"list": ["a", {"b": null}], "s": "['a']"})");
}

TEST(ReplyReader, AnyTagsMayBeMissingOrDoubled) {
  const std::vector<std::pair<std::string, bool>> lines = {
      {"<tool_call>", true}, {"<function=f>", false}, {"<parameter=s>", false},
      {"a b", false},        {"</parameter>", true},  {"<parameter=n>", false},
      {"1", false},          {"</parameter>", true},  {"</function>", true},
      {"</tool_call>", true}};
  for (int variant = 0; variant < 243; ++variant) {
    std::string reply = "Go.\n";
    int counts = variant;
    for (const auto& [line, varies] : lines) {
      for (int count = varies ? std::exchange(counts, counts / 3) % 3 : 1; count > 0; --count) reply += line + "\n";
    }
    EXPECT_EQ(read(reply), R"(|Go.|f{"s": "a b", "n": 1})") << reply;
    const bool is_closed = variant / 9 > 0 && variant / 27 % 3 < 2;
    if (!is_closed) continue;
    EXPECT_EQ(read(reply + call()), R"(|Go.|f{"s": "a b", "n": 1}|f{})") << reply;
  }
}

TEST(ReplyReader, TagsMayShareLines) {
  for (const char* body : {"<parameter=s>a</parameter><parameter=n>1</parameter></function></tool_call>",
                           "<parameter=s>\na</parameter><parameter=n>\n1</parameter>\n</function></tool_call>",
                           "<parameter=\"s\">a</parameter>\n  <parameter=n\n1\n  </function>"}) {
    EXPECT_EQ(read(std::string("<tool_call><function=f>") + body + " Done"), R"(| Done|f{"s": "a", "n": 1})");
  }
}

TEST(ReplyReader, JsonCallsAreRepaired) {
  for (const char* reply :
       {R"(<tool_call>{'name': 'f', 'arguments': {'n': [1,],}}</tool_call></tool_call>)",
        R"(<tool_call>{"name": "f", "arguments": {"n": [1]}</tool_call>)",
        R"(<tool_call>{"name": "f", "arguments": {"n": [1]}}})",
        R"(<tool_call>{"arguments": "{\"n\": [1]}", "name": "f"})",
        R"({"name": "f", "arguments": {"n": [1]}} </tool_call>)", R"(<function=f>{"n":[1]}</function>)"}) {
    EXPECT_EQ(read(reply), R"(||f{"n": [1]})") << reply;
  }
  EXPECT_EQ(read(R"(<tool_call>[{"name": "f", "arguments": {}}, {"name": "g"}]</tool_call>)"), "||f{}|g{}");
  EXPECT_EQ(read(R"(<tool_call>{"name": "f", "arguments": {"s": "a "b" c"}}</tool_call>)"), R"(||f{"s": "a "b" c"}})");
}

TEST(ReplyReader, JsonWithoutTagsIsACallOnlyInLlamasFormat) {
  ReplyRules llama = with_tools();
  llama.format = CallFormat::bare_json;
  const std::string bare = R"({"name": "f", "parameters": {"n": 1}})";
  EXPECT_EQ(read(bare), "|" + bare);
  EXPECT_EQ(read(bare + "; " + bare, Start::answer, llama), R"(||f{"n": 1}|f{"n": 1})");
  EXPECT_EQ(read("<|python_tag|>" + bare, Start::answer, llama), R"(||f{"n": 1})");
  for (const std::string other : {R"({"name": "Ann", "parameters": {}})", R"({"name": "f", "age": 3})", "{ x"}) {
    EXPECT_EQ(read(other, Start::answer, llama), "|" + other);
  }
}

TEST(ReplyReader, WhatIsNoCallStaysText) {
  for (const std::string& reply : std::vector<std::string>{
           "Use <tool_call> tags. ", "<tool_call>{oops}</tool_call> and <tool", "a < b\n", "<function=f> is a tag",
           "<function=other>\n</function>", "So:\n```xml\n" + call() + "\n```\nNot run.", "~~~\n" + call() + "\n~~~",
           "````\n```\n" + call() + "\n```\n````", "Say `<tool_call><function=f></function></tool_call>`."}) {
    EXPECT_EQ(read(reply), "|" + reply);
  }
  EXPECT_EQ(read(call(), Start::answer, {}), "|" + call());
  for (const std::string before : {"```\ncode\n```", "See: ```py\nx```", "A ` tick", "Use ``` for code", "```a``` b"}) {
    EXPECT_EQ(read(before + "\n" + call()), "|" + before + "|f{}");
  }
}

TEST(ReplyReader, ACallThatIsCutOffLeavesNoMarkupAndDoesNotEnd) {
  for (const std::string& whole : {call(parameter("s", "abc")),
                                   std::string(R"(<tool_call>{"name": "f", "arguments": {"s": "abc"}}</tool_call>)")}) {
    const size_t closed = whole.find('{') == std::string::npos ? whole.find("</function>") + 11 : whole.find('}') + 1;
    for (size_t size = std::string_view("<tool_call>").size(); size <= whole.size(); ++size) {
      const std::string result = read_cut_off("Go. " + whole.substr(0, size));
      EXPECT_TRUE(size >= closed ? result == R"(|Go.|f{"s": "abc"})" : result == "|Go." || result.ends_with("..."))
          << result;
      EXPECT_EQ(result.find('<'), std::string::npos) << result;
    }
  }
}

TEST(ReplyReader, CallsStreamAsTheyAreWritten) {
  for (const char* opening : {"<tool_call>\n<function=f>\n<parameter=s>\n", "<function=f>\n<parameter=other>\nA b",
                              R"(<tool_call>{"name": "f", "arguments": {"s": ")"}) {
    const ReplyRules rules = with_tools();
    ReplyReader reader(Start::answer, rules);
    EXPECT_EQ(reader.feed(opening).at(0).text, "f");
    EXPECT_EQ(reader.feed("one <b>").at(0).text, "one <b>");
    EXPECT_EQ(reader.feed("\n<function=f> two").at(0).text, "\\n<function=f> two");
  }
}

// The format has no escapes, so a line may begin with a tag only where that cannot be the call's own.
TEST(ReplyReader, RandomValuesSurviveWritingAndReading) {
  const std::vector<std::string> pieces = {"\n",
                                           "\n",
                                           " ",
                                           "\t",
                                           "x",
                                           "é😀",
                                           "\"",
                                           "\\",
                                           "`",
                                           "```",
                                           "{",
                                           "[1]",
                                           "None",
                                           "<",
                                           "</",
                                           "<b>",
                                           ".<tool_call>",
                                           ".</tool_call>",
                                           ".<function=f>",
                                           ".</function>",
                                           ".<parameter=n>",
                                           ".</parameter>",
                                           "</think>",
                                           "\n<parameter=other>",
                                           "\n</parameter>.",
                                           "\n</function>.",
                                           "\n</tool_call>.",
                                           "\n<tool_call>",
                                           "\n" + call(parameter("n", "2") + parameter("s", "quoted"))};
  std::mt19937 random(2);
  for (int round = 0; round < 500 && !HasFailure(); ++round) {
    std::string value;
    for (auto count = random() % 7; count > 0; --count) {
      const std::string& piece = pieces[random() % pieces.size()];
      const bool would_continue_call = piece.starts_with("\n<") && trim(value).ends_with('>');
      value += (would_continue_call ? "." : "") + piece;
    }
    const std::string list = JsonValue::array({value, 1.5, JsonValue()}).dump(true);
    const std::string arguments = R"({"s": )" + JsonValue(value).dump() + R"(, "list": )" + list + "}";
    EXPECT_EQ(read(call(parameter("s", value) + parameter("list", list))), "||f" + arguments);
    EXPECT_EQ(read(call(parameter("s", value)) + "\n" + call()), R"(||f{"s": )" + JsonValue(value).dump() + "}|f{}");
    EXPECT_EQ(read(R"(<tool_call>{"name": "f", "arguments": )" + arguments + "}</tool_call>"), "||f" + arguments);
  }
}

TEST(ReplyReader, ACallInTheReasoningCountsIfNothingFollows) {
  EXPECT_EQ(read("Hm.\n" + call(), Start::thinking), "Hm.||f{}");
  EXPECT_EQ(read("Hm.\n" + call() + "\n</think>\n\n", Start::thinking), "Hm.||f{}");
  EXPECT_EQ(read(call() + " No.</think>Yes", Start::thinking), call() + " No.|Yes");
  EXPECT_EQ(read(call() + "</think>" + call(), Start::thinking), call() + "||f{}");
}

TEST(ReplyReader, CallsAreLimited) {
  std::string same, different;
  for (int index = 0; index < 241; ++index) {
    same += call();
    different += call(parameter("n", std::to_string(index)));
  }
  EXPECT_EQ(read(same), "||f{}|f{}|f{}");
  EXPECT_EQ(read(same, Start::thinking), "||f{}|f{}|f{}");
  EXPECT_TRUE(read(different).ends_with(R"(|f{"n": 63})"));
  ReplyRules one = with_tools();
  one.max_calls = 1;
  EXPECT_EQ(read(different, Start::answer, one), R"(||f{"n": 0})");
}

TEST(ReplyReader, StopSequencesCutTheAnswerAlone) {
  const ReplyRules rules{.stops = {"a END b", "END", "é!"}};
  EXPECT_EQ(read("END</think>EN é a END b", Start::thinking, rules), "END|EN é a ");
  EXPECT_EQ(read("to the EN", Start::raw, rules), "|to the EN");
  ReplyRules both = with_tools();
  both.stops = rules.stops;
  EXPECT_EQ(read(call(parameter("s", "END")) + "END" + call(), Start::answer, both), R"(||f{"s": "END"})");
}

TEST(ReplyReader, RandomRepliesAreReadAlikeInAnyPieces) {
  const std::vector<std::string> pieces = {"<tool_call>",
                                           "</tool_call>",
                                           "<function=f>",
                                           "</function>",
                                           "<parameter=s>",
                                           "</parameter>",
                                           "</think>",
                                           "\n",
                                           "x",
                                           "\"",
                                           "\\",
                                           "{",
                                           "<",
                                           call(),
                                           R"({"name": "f"})",
                                           R"({"name": "f", "arguments": {)",
                                           "}",
                                           "`"};
  const ReplyRules rules = with_tools();
  std::mt19937 random(1);
  for (int round = 0; round < 1000 && !HasFailure(); ++round) {
    std::string reply;
    for (int count = 0; count < 8; ++count) reply += pieces[random() % pieces.size()];
    read(reply, round % 2 == 0 ? Start::answer : Start::thinking, rules,
         round % 3 == 0 ? ReplyEnd::cut_off : ReplyEnd::stopped);
  }
}

}  // namespace
}  // namespace silt
