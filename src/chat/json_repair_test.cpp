#include "chat/json_repair.h"

#include <gtest/gtest.h>

namespace silt {
namespace {

std::string repaired(std::string_view written) { return parse_repaired(written).value_or("no value").dump(true); }

TEST(JsonRepair, ReadsPythonAndCommonSlips) {
  EXPECT_EQ(repaired(R"( {'a': (1, -2.5e3,), b: [True, None], 'c"': 'it\'s \xe9',} )"),
            R"({"a": [1, -2.5e3], "b": [true, null], "c\"": "it's é"})");
  EXPECT_EQ(repaired("\"two\nlines \\d+ C:\\users \\\\ \\u00e9\""), R"("two\nlines \\d+ C:\\users \\ é")");
  EXPECT_EQ(repaired(R"("\ud83d\ude00 \ud83d \ude00\ud83d\n")"), R"("😀 � ��\n")");
}

TEST(JsonRepair, GuessesNothingElse) {
  for (const char* written :
       {"", "word", "[1 2]", "[1] 2", "{\"a\"}", "{\"a\": }", "[1, 2", "'open", "[,]", "(]", "1,"}) {
    EXPECT_EQ(repaired(written), "\"no value\"") << written;
  }
}

TEST(JsonRepair, ArgumentsAreAlwaysAnObject) {
  EXPECT_EQ(arguments_object(" ").dump(), "{}");
  EXPECT_EQ(arguments_object("null").dump(), "{}");
  EXPECT_EQ(arguments_object(R"("{\"a\": 1}")").dump(), R"({"a":1})");
  EXPECT_EQ(arguments_object(R"({"a": "cu)").dump(), R"({"invalid_json":"{\"a\": \"cu"})");
  EXPECT_EQ(arguments_object("[1]").dump(), R"({"invalid_json":"[1]"})");
}

TEST(JsonRepair, ReplacesOnlyLoneSurrogates) {
  std::string json = R"("\ud83d\ude00 \\ud83d \uD83D\ud83d\ude00 \udc00 \ud83d")";
  replace_lone_surrogates(json);
  EXPECT_EQ(json, R"("\ud83d\ude00 \\ud83d \ufffd\ud83d\ude00 \ufffd \ufffd")");
}

}  // namespace
}  // namespace silt
