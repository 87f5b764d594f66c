#include "learn/write/reading.h"

#include <gtest/gtest.h>

namespace silt {
namespace {

TEST(Replies, TakePronounsFromTheModelAndKeepTheMarks) {
  EXPECT_EQ(in_second_person("I am in  my room (2.17)!", "You are in your room 2.17."),
            "You are in  your room (2.17)!");
}

TEST(Replies, NeverTakeAnotherWord) {
  for (const auto& [written, said] : {std::pair{"She used to row for Norway.", "She used to row for Sweden."},
                                      {"My key is on the left.", "Your key is on the right."},
                                      {"My code is 4417.", "Your code is 4471."},
                                      {"I do not eat fish.", "You eat fish."}}) {
    EXPECT_EQ(in_second_person(written, said), written);
  }
}

}  // namespace
}  // namespace silt
