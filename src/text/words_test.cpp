#include "text/words.h"

#include <gtest/gtest.h>

namespace silt {
namespace {

TEST(Words, ANameLosesTheKindBeforeIt) {
  EXPECT_EQ(without_kind("the painter Ada Moss"), "Ada Moss");
  EXPECT_EQ(without_kind("The river Émeraude"), "Émeraude");
}

TEST(Words, OtherSubjectsStayWhole) {
  for (const char* subject : {"the office in Graz", "the Sydney Opera House", "the payroll export", "my friend Ada",
                              "the staging DB", "the plan B", "the 2019 Olympics", "the iPhone Mini", "the other Ada",
                              "the old Volvo", "the new Berlin office", "the", ""}) {
    EXPECT_EQ(without_kind(subject), subject);
  }
}

}  // namespace
}  // namespace silt
