// Checks that every file parser must pass on damaged copies of a sound file.
#pragma once

#include <gmock/gmock.h>

#include <random>
#include <string>

#include "formats/testing/exercise.h"

namespace silt {

inline std::span<const std::byte> bytes_of(std::string_view content) { return std::as_bytes(std::span(content)); }

template <class Parse>
void expect_refusal(Parse parse, const std::string& content, const std::string& cause) {
  EXPECT_THAT([&] { parse(bytes_of(content), "sample", {}); },
              testing::ThrowsMessage<Error>(testing::AllOf(testing::StartsWith("sample"), testing::HasSubstr(cause))));
}

template <class Parse>
void expect_every_prefix_refused(Parse parse, const std::string& sound) {
  ASSERT_TRUE(exercise(parse, bytes_of(sound)));
  for (size_t size = 0; size < sound.size(); ++size) {
    EXPECT_FALSE(exercise(parse, bytes_of(sound).first(size))) << "cut to " << size;
  }
}

// Overwrites a few bytes at a time, with random ones or with copies of others, which keep text looking like text.
template <class Parse>
void expect_mutations_handled(Parse parse, const std::string& sound) {
  constexpr int trials = 5000;
  std::mt19937 random(1);
  int accepted = 0;
  for (int trial = 0; trial < trials; ++trial) {
    std::string content = sound;
    for (int edit = 0; edit <= trial % 3; ++edit) {
      content[random() % content.size()] =
          trial % 2 == 0 ? static_cast<char>(random()) : sound[random() % sound.size()];
    }
    accepted += exercise(parse, bytes_of(content)) ? 1 : 0;
  }
  EXPECT_GT(accepted, trials / 50);
  EXPECT_LT(accepted, trials - trials / 50);
}

}  // namespace silt
