#include "learn/extract/teaching_input.h"

#include <gtest/gtest.h>

#include "base/error.h"

namespace silt {
namespace {

using namespace std::string_literals;

std::string refusal(const std::string& name, const std::string& bytes) {
  try {
    parse_teaching_file(name, bytes);
  } catch (const Error& error) {
    return error.what();
  }
  return "accepted";
}

TEST(TeachingInput, TablesAreReadHoweverTheyWereSaved) {
  const TeachingInput expected{{}, {{"Rex", "Who, or \"what\", is Rex?", "a dog"}, {"Zoë", "Zoë's code?", "0724"}}};
  for (const std::string table : {
           "subject,question,answer\nRex,\"Who, or \"\"what\"\", is Rex?\",a dog\nZoë,Zoë's code?,0724\n",
           "\xEF\xBB\xBFSubject;QUESTION; Answer ;\r\n\r\nRex;Who, or \"what\", is Rex?;a dog;\r\n;;;\r\n"
           "Zoë;Zoë's code?;0724;",
           "Facts, 2031\r\ranswer\tid\tsubject\tquestion\ra dog\t1\tRex\tWho, or \"what\", is Rex?\r"
           "answer\tid\tsubject\tquestion\r0724\t\tZoë\tZoë's code?\r",
           "sep=,\n\"subject\", \"question\", \"answer\"\n Rex , \"Who, or \"\"what\"\", is Rex?\" , a dog\n"
           "\"Zoë\",\"Zoë's code?\",\"0724\"",
       }) {
    EXPECT_TRUE(parse_teaching_file("Facts.CSV", table) == expected) << table;
  }
}

TEST(TeachingInput, ALoneTextColumnNeedsNoQuotes) {
  EXPECT_EQ(parse_teaching_file("a.csv", "Text\nRex, my dog; old.\n\"Two\r\nlines\"\n\"Dune\" is long.").texts,
            std::vector<std::string>({"Rex, my dog; old.", "Two\nlines", "\"Dune\" is long."}));
}

TEST(TeachingInput, TextWinsOverOtherFields) {
  const TeachingInput expected{{"Rex is old."}, {{"lock", "Code?", "7204"}}};
  EXPECT_TRUE(parse_teaching_file("a.jsonl", R"({"text": "Rex is old.", "subject": "Rex", "answer": ["old"]}

      {"text": null, "Subject": "lock", "question": "Code?", "answer": 7204, "paraphrase": {}})") == expected);
  EXPECT_TRUE(parse_teaching_file("a.csv", "text,subject,question,answer\nRex is old.,Rex\n,lock,Code?,7204") ==
              expected);
}

TEST(TeachingInput, ProseIsOneText) {
  EXPECT_EQ(parse_teaching_file("a.md", "\xEF\xBB\xBF\r\n# A\r\n\r\nB.\r\n").texts, std::vector{"# A\n\nB."s});
}

TEST(TeachingInput, RefusalsNameTheLineAndTheCause) {
  const std::string header = "subject,question,answer\n";
  std::string many = "text\n";
  for (size_t row = 0; row <= max_teaching_rows; ++row) many += "a\n";
  const std::vector<std::array<std::string, 3>> cases = {
      {"a.pdf", "x", "must end in .txt"},
      {"a.txt", " \r\n", "a.txt holds nothing"},
      {"a.csv", "", "a.csv holds nothing"},
      {"a.csv", header + ",,\n", "a.csv holds nothing"},
      {"a.txt", "fine\nZo\xEB", "line 2: this is not UTF-8"},
      {"a.txt", "a\0b\0"s, "line 1: this is not UTF-8"},
      {"a.csv", "subject,question\na,b", "no header"},
      {"a.csv", "text,Text\na,b", "line 1: two columns are named text"},
      {"a.csv", header + "a,\"b\nb\",c\na,b,c,d", "line 4: the row has 4 values but the header has 3"},
      {"a.csv", header + "\na,b", "line 3: the row has no answer"},
      {"a.csv", header + "a,\"b,c\nd,e,f", "line 2: a quote is opened"},
      {"a.csv", header + "a,\"b,c\nd,\"e\",f", "line 2: a quote is opened"},
      {"a.jsonl", "[\n{\"text\": \"a\"}]", "line 1: each line must hold one whole JSON object"},
      {"a.jsonl", "\n{'text': 'a'}", "line 2 is damaged"},
      {"a.jsonl", R"({"fact": "a"})", "line 1: the row has no text"},
      {"a.jsonl", R"({"text": ["a"]})", "line 1: the text is a JSON array"},
      {"a.csv", header + "a,b," + std::string(longest_fact_field + 1, 'c'), "line 2: the answer is longer"},
      {"a.txt", std::string(longest_teaching_text + 1, 'a'), "the text is longer"},
      {"a.csv", std::string(largest_teaching_file + 1, 'a'), "is larger than"},
      {"a.csv", many, "line 100002: a file may hold"}};
  for (const auto& [name, bytes, cause] : cases) {
    const std::string message = refusal(name, bytes);
    EXPECT_NE(message.find(cause), std::string::npos) << message << " lacks " << cause;
  }
}

TEST(TeachingInput, TakesAnyWhiteSpaceInASubjectOrQuestionForASpace) {
  const TeachingInput input =
      parse_teaching_file("a.csv", "subject,question,answer\nAl\u00a0Bo,\"Who is\n Al\tBo?\",me");
  EXPECT_EQ(input.rows.at(0), (FactRow{"Al Bo", "Who is Al Bo?", "me"}));
}

}  // namespace
}  // namespace silt
