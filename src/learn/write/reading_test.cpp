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

TEST(Reading, AChainOfPronounsKeepsTheSentenceThatBeganIt) {
  const std::vector<std::string> texts{"Ida keeps bees.", "She has a farm.",    "Her dog is old.",
                                       "Her cat is not.", "Bins go out today.", "They are green."};
  std::vector<Passage> passages;
  std::vector<Fact> facts;
  for (size_t at = 0; at < texts.size(); ++at) {
    passages.push_back({.text = texts[at], .before = at > 0 ? texts[at - 1] : ""});
    facts.push_back(fact_of(passages.back()));
    if (at == 3 || at == 4) facts.back().before.clear();  // as the model's test would
  }
  link_chains(passages, facts);
  std::vector<std::string> antecedents;
  std::ranges::transform(facts, std::back_inserter(antecedents), &Fact::before);
  EXPECT_EQ(antecedents, (std::vector<std::string>{"", "Ida keeps bees.", "Ida keeps bees. She has a farm.",
                                                   "Ida keeps bees. Her dog is old.", "", "Bins go out today."}));
}

}  // namespace
}  // namespace silt
