#include "text/sentences.h"

#include <gtest/gtest.h>

#include <random>

#include "text/characters.h"

namespace silt {
namespace {

using Sentences = std::vector<std::string>;

const Sentences tricky = {"My dentist is Dr. Okonkwo.",
                          "The pump weighs 3.5 kg, i.e. Less than ours.",
                          "J. R. R. Tolkien lived at No. 20 in the U.K.",
                          "The shop closes at 6 p.m. on Fridays.",
                          "Is it on example.com?",
                          "She said \"Go home.\"",
                          "Émile moved to St. Ives (see Fig. 3).",
                          "42 people came!",
                          "We chose plan B.",
                          "It cost approx. five euros."};

TEST(Sentences, AreTheSameAtAnyLineWidth) {
  std::string prose;
  for (const std::string& sentence : tricky) prose += sentence + " ";
  for (size_t width = 30; width < prose.size() + 2; ++width) {
    std::string wrapped = prose;
    for (size_t start = 0; start + width < wrapped.size(); ++start) {
      start = wrapped.rfind(' ', start + width);
      wrapped[start] = '\n';
    }
    ASSERT_EQ(split_sentences(wrapped), tricky) << wrapped;
  }
}

TEST(Sentences, MayBeTypedCarelessly) {
  EXPECT_EQ(split_sentences("My dog is called Biscuit\r\nIlse plays the bassoon\r\nZorbium melts"),
            Sentences({"My dog is called Biscuit", "Ilse plays the bassoon", "Zorbium melts"}));
  EXPECT_EQ(split_sentences("my dog is rex.  my cat is tom"), Sentences({"my dog is rex.", "my cat is tom"}));
  EXPECT_EQ(split_sentences("我有狗。它叫饼干。"), Sentences({"我有狗。", "它叫饼干。"}));
  EXPECT_EQ(split_sentences(" \n...\n\n---\n"), Sentences());
}

TEST(Sentences, LoseTheirMarkdown) {
  const std::string document = R"(---
title: Notes
---
# Team notes
Pets
====
My **dog** is _called
Biscuit_. See [the wiki](https://example.com/a.b) ![logo](x.png)now.

```sh
Not. A fact.
```
<!-- Nor
this. -->
- Run `__init__` in snake_case
  on *.txt files
- [x] 2 * 3 is \*six\*
12. Ilse plays.
> Quoted too.

| Name | Age |
|---|--:|
| Rex | 3 |
)";
  EXPECT_EQ(split_sentences(document),
            Sentences({"My dog is called Biscuit.", "See the wiki now.", "Run __init__ in snake_case on *.txt files",
                       "2 * 3 is *six*", "Ilse plays.", "Quoted too.", "Name: Rex, Age: 3"}));
}

TEST(TurnPerson, ChangesPronounsAndTheirVerbs) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"My dog is called Biscuit.", "Your dog is called Biscuit."},
      {"I am fond of my dog, and it of me.", "You are fond of your dog, and it of you."},
      {"On Monday I also was up at 6 am.", "On Monday you also were up at 6 am."},
      {"I’m sure I've paid. I wasn't late.", "You’re sure you've paid. You weren't late."},
      {"We keep our boat to ourselves.", "You keep your boat to yourselves."},
      {"Where was I born? Am I old?", "Where were you born? Are you old?"},
      {"The gold mine is mine.", "The gold mine is yours."},
      {"my sister and i run", "your sister and you run"},
      {"My motto is \"trust me\" for us.", "Your motto is \"trust me\" for you."}};
  for (const auto& [first, second] : cases) EXPECT_EQ(turn_person(first), second);
}

TEST(TurnPerson, LeavesNamesAlone) {
  for (const char* sentence : {"World War I was long.", "US troops saw My Fair Lady.", "I/O runs in us-east-1.",
                               "It was built by I. M. Pei for Otto I.", "Mail me@example.com.", ""}) {
    EXPECT_EQ(turn_person(sentence), sentence);
  }
}

TEST(Sentences, OfRandomMarkupAreWholeCharactersOnOneLine) {
  const Sentences pieces = {"I",  "am", " ", " ", "\n", ".", "*",  "_", "`", "[",
                            "](", ")",  "!", "|", "#",  "é", "。", "-", "\\"};
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::string prose;
    for (int count = 0; count < 20; ++count) prose += pieces[random() % pieces.size()];
    for (const std::string& sentence : split_sentences(prose)) {
      const std::string turned = turn_person(sentence);
      ASSERT_TRUE(!turned.empty() && valid_utf8_size(turned) == turned.size() && turned.find('\n') == turned.npos)
          << prose;
    }
  }
}

}  // namespace
}  // namespace silt
