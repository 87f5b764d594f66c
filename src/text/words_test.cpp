#include "text/words.h"

#include <gmock/gmock.h>

namespace silt {
namespace {

using testing::ElementsAre;

TEST(Words, CodesAndTimesAreOneWord) {
  EXPECT_THAT(folded_words("Tulip-4417, at 9:30. ÉTÉ!"), ElementsAre("tulip-4417", "at", "9:30", "été"));
}

TEST(Words, EachHanCharacterIsAWord) { EXPECT_THAT(folded_words("密码是42"), ElementsAre("密", "码", "是", "42")); }

TEST(Words, APhraseIsFoundAsWholeWords) {
  EXPECT_EQ(find_phrase("Samantha met sam.", "Sam")->begin, 13);
  EXPECT_FALSE(find_phrase("Samantha", "Sam"));
}

}  // namespace
}  // namespace silt
