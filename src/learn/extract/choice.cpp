#include "learn/extract/choice.h"

#include <algorithm>

namespace silt {

Choice::Choice(ModelRunner& runner, std::vector<std::string> lines)
    : lines_(std::move(lines)), allowed_((runner.engine().vocabulary() + 31) / 32) {
  for (const std::string& line : lines_) left_.push_back(joined(runner.encode(" " + line), runner.encode("\n")));
  allow_next();
}

void Choice::bind(Request& request, std::string& chosen) {
  request.allowed = [this](std::span<const int32_t> /*drafts*/) { return std::span<const uint32_t>(allowed_); };
  request.on_token = [this, &chosen](const Sampled& sampled) {
    for (size_t at = 0; at < left_.size(); ++at) {
      if (left_[at].empty() || left_[at].front() != sampled.token) {
        left_[at].clear();
        continue;
      }
      left_[at].erase(left_[at].begin());
      if (left_[at].empty()) chosen = lines_[at];
    }
    allow_next();
    return chosen.empty();
  };
}

void Choice::allow_next() {
  std::ranges::fill(allowed_, 0);
  for (const Tokens& tokens : left_) {
    if (!tokens.empty()) allowed_[tokens.front() / 32] |= 1U << (tokens.front() % 32U);
  }
}

}  // namespace silt
