#include "learn/write/word_tokens.h"

#include <algorithm>

#include "text/characters.h"
#include "text/words.h"

namespace silt {

WordTokens::WordTokens(const ModelRunner& runner) : runner_(runner) {
  const Tokenizer& tokenizer = runner.tokenizer();
  for (int32_t token = 0; token < tokenizer.size(); ++token) {
    const std::string_view bytes = tokenizer.bytes(token);
    if (bytes.starts_with(' ') && valid_utf8_size(bytes) == bytes.size())
      words_.emplace_back(fold_case(bytes.substr(1)), token);
  }
  std::ranges::sort(words_);
}

Tokens WordTokens::of(std::string_view word) const {
  constexpr size_t shortest_stem = 4;  // bytes
  constexpr size_t longest_ending = 3;
  const std::string folded = fold_case(word);
  Tokens tokens;
  for (const std::string_view spelling : {word, std::string_view(folded)}) {
    const int32_t first = runner_.encode_raw(" " + std::string(spelling)).front();
    if (runner_.tokenizer().bytes(first).size() > 2) tokens.push_back(first);
  }
  if (folded.size() < shortest_stem) return tokens;
  const std::string stem = folded.substr(0, std::max(shortest_stem, folded.size() - longest_ending));
  for (auto form = std::ranges::lower_bound(words_, std::pair(stem, 0));
       form != words_.end() && form->first.starts_with(stem); ++form) {
    if (form->first.size() <= folded.size() + longest_ending) tokens.push_back(form->second);
  }
  return tokens;
}

}  // namespace silt
