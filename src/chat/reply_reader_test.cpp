#include "chat/reply_reader.h"

#include <gtest/gtest.h>

#include <random>

namespace silt {
namespace {

using Start = ReplyParser::Start;

ReplyRules with_tools() {
  return {.tools = {{"f", JsonValue::parse(R"({"properties": {"s": {"type": "string"}, "n": {"type": "integer"},
      "list": {"anyOf": [{"$ref": "#/$defs/list"}, {"type": "null"}]}, "maybe": {"type": ["string", "null"]},
      "flag": {"type": "boolean"}}, "$defs": {"list": {"type": "array"}}})",
                                           "the test")}}};
}

// "reasoning|answer|call|call..."
std::string read_in_pieces(std::string_view reply, size_t piece, Start start, const ReplyRules& rules) {
  ReplyReader reader(start, rules);
  std::string reasoning, answer, calls;
  const auto add = [&](const ReplyDelta& delta) {
    reasoning += delta.reasoning;
    answer += delta.answer;
    for (const ToolCall& call : delta.calls) calls += "|" + call.name + call.arguments;
  };
  for (size_t at = 0; at < reply.size() && !reader.is_done(); at += piece) add(reader.feed(reply.substr(at, piece)));
  add(reader.finish());
  return reasoning + "|" + answer + calls;
}

// However the reply is cut into tokens.
std::string read(const std::string& reply, Start start = Start::answer, const ReplyRules& rules = with_tools()) {
  std::string whole = read_in_pieces(reply, reply.size(), start, rules);
  for (const size_t piece : {1, 2, 7}) EXPECT_EQ(read_in_pieces(reply, piece, start, rules), whole) << reply;
  return whole;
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

TEST(ReplyReader, WhatIsNoWholeCallStaysText) {
  for (const std::string reply : {"Use <tool_call> tags. ", "<tool_call>\n<function=f>\n<parameter=s>\ncut",
                                  "<tool_call>{oops}</tool_call> and <tool", "a < b\n"}) {
    EXPECT_EQ(read(reply), "|" + reply);
  }
  EXPECT_EQ(read(call(), Start::answer, {}), "|" + call());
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
                                           R"({"name": "f"})"};
  const ReplyRules rules = with_tools();
  std::mt19937 random(1);
  for (int round = 0; round < 1000 && !HasFailure(); ++round) {
    std::string reply;
    for (int count = 0; count < 8; ++count) reply += pieces[random() % pieces.size()];
    read(reply, round % 2 == 0 ? Start::answer : Start::thinking, rules);
  }
}

}  // namespace
}  // namespace silt
