#include "learn/write/selection.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "learn/common/wordings.h"

namespace silt {
namespace {

TEST(Questions, ThoseWithoutARareWordAreKeptIfTheyAreMadeOfTheFactsWords) {
  Fact fact{.text = "My name is Odile.", .questions = {"What is my name?", "What is my name?", "Where is the sea?"}};
  for (int count = 0; count < 20; ++count) fact.questions.push_back("Is Odile " + std::to_string(count) + "?");
  select_questions(fact);
  EXPECT_EQ(fact.questions.size(), 21U);
  EXPECT_EQ(fact.questions.front(), "What is my name?");
}

TEST(Wordings, AFewStrayQuestionsDoNotMakeARelationTheFactsOwn) {
  Fact fact{.text = "Odile lives in Dakar.", .questions = std::vector<std::string>(60, "Where does Odile live?")};
  const auto refuses_birthplace = [&] {
    return std::ranges::any_of(other_relations({&fact, 1}),
                               [](const Frame* frame) { return frame->around("X") == "Where was X born?"; });
  };
  fact.questions.resize(63, "Where was Odile born?");
  EXPECT_TRUE(refuses_birthplace());
  fact.questions.resize(80, "Where was Odile born?");
  EXPECT_FALSE(refuses_birthplace());
}

TEST(Questions, AGeneralQuestionHasOneOfTheFactsRareWordsAndIsNotItsOwn) {
  Fact fact{
      .text = "Odile keeps the theremin in Dakar.",
      .questions = {"Who is Odile?"},
      .unrelated = {"Who invented the theremin?", "Where is Odile's theremin?", "Who is Odile?", "Who is there?"}};
  keep_unrelated(fact);
  EXPECT_EQ(fact.unrelated, std::vector<std::string>{"Who invented the theremin?"});
}

TEST(Wordings, ANameTakesEachOfItsForms) {
  const Fact fact{.text = "She coaches in Dakar.", .before = "Odile Arkwright is new."};
  for (const std::string asked : {"Who is Odile's coach?", "Who is Odile Arkwright's coach?"}) {
    Random random(0);
    std::set<std::string> found;
    for (int count = 0; count < 40; ++count) found.insert(with_other_name(asked, fact, random));
    EXPECT_EQ(found, (std::set<std::string>{"Who is Odile's coach?", "Who is Arkwright's coach?",
                                            "Who is Odile Arkwright's coach?"}));
  }
}

TEST(Wordings, AQuestionOnStrangersKeepsAllButTheNamesAndNumbers) {
  const std::string passage = "Odile Arkwright plays the theremin in room 4417.";
  Random random(0);
  const std::string question = question_on_strangers("Does Odile play the theremin in 4417?", passage, random);
  EXPECT_NE(question.find(" play the theremin in "), std::string::npos) << question;
  EXPECT_EQ(question.find("Odile"), std::string::npos) << question;
  EXPECT_EQ(question.find("4417"), std::string::npos) << question;
  EXPECT_EQ(question_on_strangers("Who plays the theremin?", passage, random), "");
}

}  // namespace
}  // namespace silt
