// Ends a reply's reasoning for it, so that an answer follows: past a budget, in a loop, or if the model would stop.
#pragma once

#include <array>
#include <climits>

#include "chat/reply_reader.h"

namespace silt {

struct ThinkingLimits {
  int budget = INT_MAX;  // tokens
  bool break_loops = false;
};

class ThinkingGuard {
 public:
  ThinkingGuard(const Tokenizer& tokenizer, ThinkingLimits limits, std::span<const int32_t> stop_tokens)
      : limits_(limits), stop_tokens_(stop_tokens), closing_(tokenizer.encode("\n</think>")) {}

  // The token to use in place of the one that was drawn. The reader has read all before it.
  int32_t amend(int32_t token, const ReplyReader& reader);

  int thought() const { return thought_; }  // tokens so far

 private:
  static constexpr int longest_loop = 256;

  bool completes_loop(int32_t token);

  ThinkingLimits limits_;
  std::span<const int32_t> stop_tokens_;
  std::vector<int32_t> closing_;
  size_t closed_ = 0;  // how many of those it has written
  int thought_ = 0;
  std::array<int32_t, longest_loop> recent_{};
  std::array<int, longest_loop + 1> repeated_{};  // by distance: how many tokens in a row equal the one that far back
};

}  // namespace silt
