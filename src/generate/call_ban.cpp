#include "generate/call_ban.h"

#include "text/characters.h"

namespace silt {

CallBan::CallBan(const Tokenizer& tokenizer, CallFormat format)
    : first_((tokenizer.size() + 31) / 32), later_(first_.size()) {
  const std::string_view opening = format == CallFormat::bare_json ? "{\"name\"" : "<tool_call>";
  const bool is_spelled = tokenizer.encode(opening).size() > 1;
  for (int32_t token = 0; token < tokenizer.size(); ++token) {
    const std::string_view bytes = tokenizer.bytes(token);
    if (bytes.find(opening) != std::string_view::npos || bytes == "<|python_tag|>") continue;
    later_[token / 32] |= 1U << token % 32;
    const std::string_view word = trim(bytes);
    if (!is_spelled || word.empty() || !opening.starts_with(word)) first_[token / 32] |= 1U << token % 32;
  }
}

}  // namespace silt
