#include "learn/extract/reading.h"

#include <gtest/gtest.h>

namespace silt {
namespace {

std::string leading_question(const char* sentence, const char* subject, std::vector<std::string> questions) {
  Fact fact{.text = sentence, .subject = subject, .questions = std::move(questions)};
  lead_with_a_grounded_question(fact);
  return fact.questions.front();
}

TEST(Reading, AQuestionOnSomethingElseGivesWay) {
  EXPECT_EQ(leading_question("Ada Moss lives in Graz.", "Ada Moss",
                             {"What is Ada Moss's job?", "Where is Ada Moss?", "Where does Ada Moss live?"}),
            "Where does Ada Moss live?");
}

TEST(Reading, AQuestionInOtherWordsKeepsTheLead) {
  EXPECT_EQ(leading_question("My van is red.", "My van", {"What color is my van?", "Is my van red?"}),
            "What color is my van?");
  EXPECT_EQ(leading_question("My cat is called Pip.", "My cat", {"What is my cat's name?", "What is my cat called?"}),
            "What is my cat's name?");
}

}  // namespace
}  // namespace silt
