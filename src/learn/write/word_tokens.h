// The tokens with which a word can begin, for negative lexical constraints: a model that may not use a word must find
// another.
#pragma once

#include "learn/common/model_runner.h"

namespace silt {

class WordTokens {
 public:
  explicit WordTokens(const ModelRunner& runner);

  // The first token of the word after a space, and the tokens that are other forms of it, in any letter case. A first
  // token of one letter is left out, since it begins too many other words.
  Tokens of(std::string_view word) const;

 private:
  const ModelRunner& runner_;
  std::vector<std::pair<std::string, int32_t>> words_;  // tokens that begin with a space: without it, folded and sorted
};

}  // namespace silt
