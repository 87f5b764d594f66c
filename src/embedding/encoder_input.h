// Turns a text, or a query and a document, into an encoder's tokens: with its special tokens, and cut to its limit.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "tokenizer/tokenizer.h"
#include "tokenizer/wordpiece.h"

namespace silt {

struct EncoderInput {
  std::vector<int32_t> tokens;
  int second_segment = INT32_MAX;  // the position where a pair's second text begins
  int dropped = 0;                 // the tokens that did not fit
};

// Safe to use from several threads.
class InputTokenizer {
 public:
  InputTokenizer(const ModelFile& file, bool lower_case, int max_tokens);

  // Without special tokens, even where the text spells one.
  std::vector<int32_t> encode(const std::string& content) const;

  EncoderInput single(std::span<const int32_t> tokens) const;
  EncoderInput pair(std::span<const int32_t> first, std::span<const int32_t> second) const;

 private:
  std::optional<WordPiece> word_piece_;  // one of these two
  std::optional<Tokenizer> bpe_;
  std::optional<int32_t> start_;
  std::optional<int32_t> end_;
  size_t max_tokens_;
};

}  // namespace silt
