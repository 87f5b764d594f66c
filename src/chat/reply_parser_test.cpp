#include "chat/reply_parser.h"

#include <gtest/gtest.h>

#include <vector>

#include "text/characters.h"

namespace silt {
namespace {

using Start = ReplyParser::Start;

// The result may not depend on how the reply is cut into tokens.
void expect_split(Start start, std::string_view reply, std::string_view reasoning, std::string_view answer) {
  for (size_t size = 1; size <= reply.size(); ++size) {
    ReplyParser parser(start);
    ReplyText all;
    const auto add = [&](const ReplyText& part) {
      EXPECT_EQ(valid_utf8_size(part.reasoning), part.reasoning.size());
      EXPECT_EQ(valid_utf8_size(part.answer), part.answer.size());
      all.reasoning += part.reasoning;
      all.answer += part.answer;
    };
    for (size_t at = 0; at < reply.size(); at += size) add(parser.feed(reply.substr(at, size)));
    add(parser.finish());
    EXPECT_EQ(all.reasoning, reasoning) << "in tokens of " << size;
    EXPECT_EQ(all.answer, answer) << "in tokens of " << size;
  }
}

TEST(ReplyParser, DropsOnlyTheNewlinesThatFrameTheBlock) {
  expect_split(Start::thinking, "Größe\n\n< 2 😀\n</think>\n\n  Yes.\n", "Größe\n\n< 2 😀", "  Yes.\n");
  expect_split(Start::answer, "\n<think>\nHm.\n</think>\n\nYes.", "Hm.", "Yes.");
  expect_split(Start::answer, "<think>\n\n</think>\n\nYes.", "", "Yes.");
  expect_split(Start::answer, "\n Yes.", "", "\n Yes.");
}

TEST(ReplyParser, KeepsOtherTagsAsText) {
  expect_split(Start::answer, "Use <think> and </think>.", "", "Use <think> and </think>.");
  expect_split(Start::thinking, "a <think> </thin b</think><think>c</think>", "a <think> </thin b", "<think>c</think>");
  expect_split(Start::raw, "<think>\na</think>", "", "<think>\na</think>");
}

TEST(ReplyParser, WithATokenForTheTagQuotingItEndsNothing) {
  ReplyParser parser(Start::thinking, true);
  std::string reasoning;
  for (const char* token : {"A\n", "</", "think", ">", " `", "</think>", "` \"", "</think>", "\" `x`"}) {
    reasoning += parser.feed(token).reasoning;
  }
  EXPECT_EQ(reasoning, "A\n</think> `</think>` \"</think>\" `x`");
  EXPECT_EQ(parser.feed("</think>Yes").answer, "Yes");
}

TEST(ReplyParser, GivesUpAnUnfinishedTagAtTheEnd) {
  expect_split(Start::answer, " <thi", "", " <thi");
  expect_split(Start::thinking, "a\n</thi", "a\n</thi", "");
}

TEST(ReplyParser, ReplacesInvalidBytesAsPythonDoes) {
  expect_split(Start::raw, "x\xFFy\x80z\xF0\x9F\x98", "", "x�y�z�");
  expect_split(Start::raw, "\xE2\x82x\xED\xA0\x80\xC0\xAF\xF4\x90€�", "", "�x�������€�");
}

TEST(ReplyParser, HoldsBackNoMoreThanItMust) {
  ReplyParser parser(Start::thinking);
  EXPECT_EQ(parser.feed("a <b\xC3").reasoning, "a <b");
  EXPECT_EQ(parser.feed("\xA9\n</").reasoning, "é");
  EXPECT_TRUE(parser.thinking());
  EXPECT_EQ(parser.feed("think>c<").answer, "c<");
  EXPECT_FALSE(parser.thinking());
}

TEST(ReplyParser, StartsThinkingOnlyWhereTheTemplateOpenedABlock) {
  using Prompt = std::vector<PromptPart>;
  EXPECT_EQ(ReplyParser::start_after(Prompt{{"Hi", true}, {"assistant\n<think>\n"}}), Start::thinking);
  EXPECT_EQ(ReplyParser::start_after(Prompt{{"<think>\n\n</think>\n\n"}}), Start::answer);
  EXPECT_EQ(ReplyParser::start_after(Prompt{{"<think>", true}, {"\n"}}), Start::answer);
  EXPECT_EQ(ReplyParser::start_after({}), Start::answer);
}

}  // namespace
}  // namespace silt
