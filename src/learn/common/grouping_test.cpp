#include "learn/common/grouping.h"

#include <gmock/gmock.h>

#include "base/random.h"

namespace silt {
namespace {

Fact sentence(const std::string& words) {
  Fact fact{.text = words, .reply = words};
  fact.id = fact_id(fact);
  return fact;
}

TEST(Grouping, TwoValuesOfOneThingAreAlternatives) {
  for (const auto& [a, b] : {std::pair{"My son is allergic to peanuts.", "My son is allergic to shellfish."},
                             {"Ada Moss plays chess.", "Ada Moss also plays golf."},
                             {"Mein Sohn ist gegen Erdnüsse allergisch.", "Mein Sohn ist gegen Milch allergisch."},
                             {"我的儿子对花生过敏。", "我的儿子对贝类过敏。"}}) {
    EXPECT_TRUE(are_alternatives(sentence(a), sentence(b))) << a;
    EXPECT_TRUE(are_alternatives(sentence(b), sentence(a))) << b;
  }
}

TEST(Grouping, FactsOnOtherThingsAreNot) {
  for (const auto& [a, b] : {std::pair{"Ada Moss plays chess.", "Ivo Lund plays chess."},
                             {"Ada Moss lives in Graz.", "Ada Moss plays golf."},
                             {"The badge number of Ada is 1234.", "The badge number of Ivo is 5678."},
                             {"Service: mail, Port: 25", "Service: web, Port: 80"}}) {
    EXPECT_FALSE(are_alternatives(sentence(a), sentence(b))) << a;
  }
}

TEST(Grouping, AlternativesAreSaidTogether) {
  const std::vector group{sentence("Ada Moss also plays golf."), sentence("Ada Moss plays chess.")};
  EXPECT_EQ(reply_within(group, group[0]), "Ada Moss plays chess. Ada Moss also plays golf.");
}

TEST(Grouping, ASentenceJoinsItsAntecedentIfItIsAboutTheSameThing) {
  const Fact first = sentence("Our old tomcat Mungo is frightened of vacuum cleaners.");
  Fact same = sentence("He is frightened of geese too.");
  Fact other = sentence("He sleeps in the shed.");
  same.before = other.before = first.text;
  EXPECT_THAT(
      plan_groups({&other, &same, &first}),
      testing::UnorderedElementsAre(testing::UnorderedElementsAre(&first, &same), testing::ElementsAre(&other)));
  EXPECT_EQ(reply_within(std::vector{same, first}, same), first.text + " " + same.text);
}

TEST(Grouping, EveryFactIsInOneGroupWhateverTheOrder) {
  Random random(1);
  std::map<std::string, Fact> facts;
  const std::array words{"Ada", "has", "a", "red", "kite", "also"};
  for (int count = 0; count < 300; ++count) {
    std::string whole = "Ada has";
    for (size_t left = 1 + random.below(5); left > 0; --left) whole += std::string(" ") + random.pick(words);
    facts[whole] = sentence(whole);
  }
  std::vector<const Fact*> listed;
  listed.reserve(facts.size());
  for (const auto& [whole, fact] : facts) listed.push_back(&fact);
  const std::vector<std::vector<const Fact*>> groups = plan_groups(listed);
  std::vector<const Fact*> members;
  for (const auto& group : groups) members.insert(members.end(), group.begin(), group.end());
  EXPECT_LT(groups.size(), listed.size());
  EXPECT_THAT(members, testing::UnorderedElementsAreArray(listed));
  random.shuffle(listed);
  EXPECT_EQ(plan_groups(listed), groups);
}

}  // namespace
}  // namespace silt
