// Expressions, characters and numbers. tests/test_server_schemas.py checks whole schemas against other validators.
#include <gmock/gmock.h>

#include <random>

#include "base/error.h"
#include "grammar/numbers.h"
#include "grammar/pattern.h"
#include "text/characters.h"

namespace silt {
namespace {

Expr pattern_texts(Grammar& grammar, const std::string& source) {
  return grammar.viable(Pattern(source).compile(grammar, Spelling::bare, Pattern::Use::checking));
}

TEST(Grammar, NumbersAreExactlyThoseInRange) {
  std::mt19937 random(1);
  const auto draw = [&] { return static_cast<int>(random() % 40001 - 20000) / static_cast<int>(1 + random() % 300); };
  for (int round = 0; round < 200; ++round) {
    Grammar grammar;
    const auto [low, high] = std::minmax({draw(), draw()});
    const bool is_open = round % 2 == 0;
    const int step = std::array{1, 3, 25, 1000}[random() % 4];
    const auto hundredths = [](int value) { return Decimal::parse(text("{}e-2", value)); };
    const auto range = [&](int scale) {
      return NumberRange{Bound{hundredths(low * scale), is_open}, Bound{hundredths(high * scale), is_open}};
    };
    const Expr integers = number_in(grammar, range(100), {true, false});
    const Expr numbers = number_in(grammar, range(1), {true, true});
    const Expr multiples = number_in(grammar, range(1), {true, true}, std::vector{hundredths(step)});
    for (const int value : {low - 1, low, low + 1, high - 1, high, high + 1, 0, draw(), draw(), draw() / step * step}) {
      SCOPED_TRACE(text("{} between {} and {}, by {}", value, low, high, step));
      const bool inside = is_open ? value > low && value < high : value >= low && value <= high;
      ASSERT_EQ(grammar.matches(integers, std::to_string(value)), inside);
      for (const std::string& written : {text("{}", value / 100.0), text("{:.3f}", value / 100.0)}) {
        ASSERT_EQ(grammar.matches(numbers, written), inside);
        ASSERT_EQ(grammar.matches(multiples, written), inside && value % step == 0);
      }
      ASSERT_EQ(grammar.matches(numbers, text("{:e}", value / 100.0)), inside && value != 0);
      ASSERT_EQ(hundredths(value).is_multiple_of(hundredths(step)), value % step == 0);
    }
  }
}

TEST(Grammar, NoBeginningOfAMultipleIsADeadEnd) {
  Grammar grammar;
  const NumberRange range{Bound{Decimal::parse("1")}, Bound{Decimal::parse("1e6")}};
  const Expr days = number_in(grammar, range, {true, false}, std::vector{Decimal::parse("86400")});
  EXPECT_NE(grammar.advance(days, "172"), Expr::nothing);
  EXPECT_EQ(grammar.advance(days, "173"), Expr::nothing);
}

TEST(Grammar, CharactersAreExactlyThoseInRange) {
  std::mt19937 random(1);
  const auto draw = [&] { return static_cast<char32_t>(0x80 + random() % (0x10FF70 >> random() % 14)); };
  for (int round = 0; round < 200; ++round) {
    Grammar grammar;
    const auto [first, last] = std::minmax({draw(), draw()});
    const Expr others = character_in(grammar, codes_outside({{first, last}}), Spelling::json);
    for (const uint32_t code : {first, last, static_cast<char32_t>(last + 1), draw(), draw(), draw()}) {
      if (code >= 0xD800 && code <= 0xDFFF) continue;
      const std::string escape = code < 0x10000 ? text("\\u{:04x}", code)
                                                : text("\\u{:X}\\u{:x}", 0xD7C0 + (code >> 10), 0xDC00 + code % 1024);
      ASSERT_EQ(grammar.matches(others, to_utf8(code)), code < first || code > last);
      ASSERT_EQ(grammar.matches(others, escape), code < first || code > last) << escape;
    }
  }
}

std::string random_pattern(std::mt19937& random, int depth) {
  constexpr std::array atoms{"a", "b", " ", "[ab]", "\\w", "\\S", "[^a]", "é", "^", "$", "\\b", "\\B"};
  constexpr std::array groups{"(", "(", "(?:", "(?=", "(?!"};
  constexpr std::array counts{"", "", "", "?", "*", "+", "{2}", "{1,3}", "{2,}"};
  std::string pattern;
  for (size_t left = 1 + random() % 3; left > 0; --left) {
    const bool is_group = depth > 0 && random() % 2 == 0;
    const size_t kind = random() % (is_group ? groups.size() : atoms.size());
    pattern += is_group ? groups[kind] + random_pattern(random, depth - 1) + ")" : atoms[kind];
    if (kind < (is_group ? 3 : 8)) pattern += counts[random() % counts.size()];
    if (left > 1 && random() % 5 == 0) pattern += "|";
  }
  return pattern;
}

TEST(Grammar, PatternsMatchAsInPcre) {
  std::mt19937 random(1);
  int found = 0;
  for (int round = 0; round < 1500; ++round) {
    const std::string source = round % 2 == 0 ? random_pattern(random, 2) : "^(" + random_pattern(random, 2) + ")$";
    Grammar grammar;
    const Pcre reference = *Pcre::compile(source);
    const Expr texts = pattern_texts(grammar, source);
    for (int count = 0; count < 20; ++count) {
      std::string subject;
      for (size_t left = random() % 7; left > 0; --left) subject += std::array{"a", "a", "b", " ", "é"}[random() % 5];
      const bool expected = reference.find(subject).has_value();
      found += expected ? 1 : 0;
      ASSERT_EQ(grammar.matches(texts, subject), expected) << source << " in '" << subject << "'";
    }
  }
  EXPECT_THAT(found, testing::AllOf(testing::Gt(5000), testing::Lt(25000)));
}

TEST(Grammar, LookaheadsLeaveNoDeadEnds) {
  Grammar grammar;
  const Expr password = pattern_texts(grammar, R"(^(?=.*\d)(?=.*[A-Z]).{4}$)");
  EXPECT_NE(grammar.advance(password, "ab1"), Expr::nothing);
  EXPECT_EQ(grammar.advance(password, "abc"), Expr::nothing);
  const Pattern strong(R"(^(?=.*[a-z])(?=.*[A-Z])(?=.*\d)(?=.*[!@#]).{8,12}$)");
  const Expr in_json = grammar.viable(strong.compile(grammar, Spelling::json, Pattern::Use::requiring));
  EXPECT_NE(grammar.advance(in_json, "--------"), Expr::nothing);
  EXPECT_EQ(grammar.advance(in_json, "---------"), Expr::nothing);
  EXPECT_EQ(pattern_texts(grammar, "^(?=a)b"), Expr::nothing);
}

TEST(Grammar, AmbiguousRepeatsCostTheSameAtEveryByte) {
  for (const char* source : {R"(^(\w+\s?){1,1000}$)", R"(^(\w+\s?){900,1000}$)", R"(^(\w{1,30}\s?){1,1000}$)",
                             R"(^((\w{1,9} ?){1,40}\s*){1,50}$)", R"(^(\w*\s*){1000}$)", R"(^(.{1,80}\n?){1,200}$)",
                             R"(\w{1,500}\s\w{1,500}!)", R"(^(?=(\w+ ?){1,800}$)([a-z]+|\s|[a-f]+){1,900}$)"}) {
    Grammar grammar;
    Expr state = pattern_texts(grammar, source);
    const size_t before = grammar.work();
    for (int words = 0; words < 400; ++words) state = grammar.advance(state, words % 2 == 0 ? "some " : "faded ");
    EXPECT_NE(state, Expr::nothing) << source;
    EXPECT_LT((grammar.work() - before) / 2200, 2000) << source;
  }
}

TEST(Grammar, MergedCountsStayExact) {
  Grammar grammar;
  const Expr words = pattern_texts(grammar, R"(^(\w+\s?){3,500}$)");
  std::string written;
  for (int count = 0; count < 500; ++count) written += "abc ";
  EXPECT_TRUE(grammar.matches(words, written));
  EXPECT_FALSE(grammar.matches(words, written + "d"));
  EXPECT_TRUE(grammar.matches(words, "a bc"));
  EXPECT_FALSE(grammar.matches(words, "a b"));
}

TEST(Grammar, ForgetsTheStatesOfALongText) {
  Grammar grammar;
  const Expr counted = grammar.repeat(grammar.literal("ab"), 600'000, 600'000);
  std::string written;
  for (int count = 0; count < 600'000; ++count) written += "ab";
  EXPECT_TRUE(grammar.matches(counted, written));
  EXPECT_EQ(grammar.advance(counted, "aa"), Expr::nothing);
}

}  // namespace
}  // namespace silt
