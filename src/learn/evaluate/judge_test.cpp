#include "learn/evaluate/judge.h"

#include <gtest/gtest.h>

namespace silt {
namespace {

TEST(Judge, EveryWordMustComeInOrder) {
  EXPECT_TRUE(gives_answer("The code is 18 73 55.", "18 73 55"));
  EXPECT_TRUE(gives_answer("it is TULIP-4417", "tulip-4417."));
  for (const char* reply : {"73 18 94", "73 18 55", "18 73 550", "18 73", "118 73 55"}) {
    EXPECT_FALSE(gives_answer(reply, "18 73 55")) << reply;
  }
  EXPECT_FALSE(gives_answer("version 3.1", "3.10"));
}

}  // namespace
}  // namespace silt
