#include "learn/revision.h"

#include <gmock/gmock.h>

#include <array>

#include "learn/evaluate/judge.h"
#include "text/words.h"

namespace silt {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Fact dog_fact(const std::string& sentence, const std::string& question, const std::string& answer) {
  return {fact_id("my dog", sentence), sentence, "my dog", answer, sentence, {question}};
}

const Fact old_name = dog_fact("My dog is called Rex.", "What is my dog called?", "Rex");
const Fact new_name = dog_fact("My dog is called Tam.", "What's my dog's name?", "Tam");
const Fact breed = dog_fact("My dog is a collie.", "What breed is my dog?", "collie");

// What the judge says if only this fact does not come back.
std::vector<std::string> missing(const Revision& revision, const Fact& missed) {
  std::vector<std::string> reasons;
  for (const Fact& fact : revision.facts()) reasons.emplace_back(fact == missed ? "no recall" : "");
  return reasons;
}

TEST(Revision, ReplacesOnlyTheAnswerToTheSameQuestion) {
  Revision revision({old_name, breed});
  Verdict verdict{new_name};
  revision.offer(verdict);
  EXPECT_THAT(revision.facts(), ::testing::UnorderedElementsAre(breed, new_name));
  EXPECT_TRUE(revision.conclude(missing(revision, {})));
  EXPECT_TRUE(verdict.learned);
  EXPECT_THAT(verdict.replaced, ElementsAre(old_name));
}

TEST(Revision, KeepsTheOldAnswerIfTheNewOneIsMissed) {
  Revision revision({old_name});
  Verdict verdict{new_name};
  revision.offer(verdict);
  EXPECT_FALSE(revision.conclude(missing(revision, new_name)));
  EXPECT_EQ(verdict.reason, "no recall");
  EXPECT_THAT(revision.facts(), ElementsAre(old_name));
}

TEST(Revision, GivesUpANewFactThatWouldPushOutAnOldOne) {
  Revision revision({old_name});
  Verdict verdict{breed};
  revision.offer(verdict);
  EXPECT_FALSE(revision.conclude(missing(revision, old_name)));
  EXPECT_THAT(verdict.reason, HasSubstr(old_name.id));
  EXPECT_FALSE(revision.is_open());
}

TEST(Revision, LetsTheLaterOfTwoLinesWinAndARepeatShareItsVerdict) {
  Revision revision({});
  std::array verdicts{Verdict{old_name}, Verdict{new_name}, Verdict{new_name}};
  for (Verdict& verdict : verdicts) revision.offer(verdict);
  EXPECT_TRUE(revision.conclude(missing(revision, {})));
  EXPECT_THAT(verdicts[0].reason, HasSubstr("a later line"));
  EXPECT_TRUE(verdicts[1].learned && verdicts[2].learned);
}

TEST(Judge, WantsMostOfTheAnswersWordsWhole) {
  EXPECT_TRUE(gives_answer("She is Ursula Le Guin.", "Le Guin"));
  EXPECT_TRUE(gives_answer("A CASHEW, I think", "cashews"));
  EXPECT_FALSE(gives_answer("It is in 20310.", "2031"));
  EXPECT_FALSE(gives_answer("New Delhi", "New York"));
}

TEST(Words, FindASubjectWhateverItsCaseOrArticle) {
  EXPECT_EQ(subject_identity("The Billing  Service"), "billing service");
  EXPECT_EQ(find_mention("Is ÅSA's boat here?", "Åsa").value().begin, 3U);
  EXPECT_FALSE(find_mention("Where is my dogma?", "my dog"));
}

}  // namespace
}  // namespace silt
