#include "generate/thinking_guard.h"

#include <algorithm>

namespace silt {

int32_t ThinkingGuard::amend(int32_t token, const ReplyReader& reader) {
  if (!reader.is_thinking()) return token;
  const bool stops = std::ranges::count(stop_tokens_, token) > 0;
  if (stops && reader.reasoning_ends_with_call()) return token;
  const bool close =
      closed_ > 0 || stops || thought_ >= limits_.budget || (limits_.break_loops && completes_loop(token));
  ++thought_;
  return close && closed_ < closing_.size() ? closing_[closed_++] : token;
}

// A passage that comes four times running, and fills at least `longest_loop` tokens.
bool ThinkingGuard::completes_loop(int32_t token) {
  bool found = false;
  for (int distance = 1; distance <= std::min(thought_, longest_loop); ++distance) {
    int& count = repeated_[distance];
    count = recent_[(thought_ - distance) % longest_loop] == token ? count + 1 : 0;
    found = found || count >= std::max(3 * distance, longest_loop);
  }
  recent_[thought_ % longest_loop] = token;
  return found;
}

}  // namespace silt
