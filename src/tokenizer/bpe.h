// Byte-pair encoding of one piece of text.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/spec.h"

namespace silt {

// The bytes that a token's spelling stands for. A spelling outside GPT-2's alphabet stands for itself.
std::string unspell(std::string_view spelling);

class Bpe {
 public:
  // Never yields a token that `forbidden`, which is indexed by id, marks.
  Bpe(const TokenizerSpec& spec, const std::vector<bool>& forbidden);

  // Appends the piece's tokens, and may stop early once `tokens` holds more than `enough`. Drops bytes that have no
  // token, as the tokenizers library does.
  void encode(std::string_view piece, std::vector<int32_t>& tokens, size_t enough) const;

 private:
  static constexpr int32_t none = -1;

  struct Merge {
    int32_t left = none;
    int32_t right = none;
    int32_t rank = none;
    int32_t result = none;
  };

  // Each gives the slot that holds the key, or the free one where it belongs.
  size_t token_slot(std::string_view spelling) const;
  size_t merge_slot(int32_t left, int32_t right) const;

  int32_t find(std::string_view spelling) const { return ids_[token_slot(spelling)]; }
  void add_merges(const TokenizerSpec& spec);
  void merge(std::vector<int32_t>& symbols) const;
  std::vector<int32_t> encode_window(std::string_view bytes) const;

  StringList spellings_;
  std::vector<bool> forbidden_;
  bool ignore_merges_;
  size_t longest_spelling_ = 0;
  std::vector<int32_t> ids_;  // both are hash tables with linear probing
  std::vector<Merge> merges_;
  std::array<int32_t, 256> byte_tokens_{};
};

}  // namespace silt
