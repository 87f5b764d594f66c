// The steps before BPE: cutting out added tokens, NFC, and splitting into pieces. All take valid UTF-8.
#pragma once

#include <bitset>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/spec.h"

namespace silt {

using TextSink = std::function<void(std::string_view)>;

std::string to_nfc(std::string_view input);

// Finds added tokens: the leftmost, and of those the longest.
class AddedTokenFinder {
 public:
  explicit AddedTokenFinder(std::vector<AddedToken> tokens);

  // Appends the added tokens of `input` to `tokens`, and passes the text between them to `between`, in order. No
  // control token covers a byte that `from_user` marks.
  void cut(std::string_view input, const std::vector<bool>& from_user, std::vector<int32_t>& tokens,
           const TextSink& between) const;

 private:
  const AddedToken* longest_at(std::string_view input, size_t start, const std::vector<bool>& from_user) const;

  std::vector<AddedToken> tokens_;  // sorted by text
  std::bitset<256> first_bytes_;
};

// Each pattern's matches, and the gaps between them, are the pieces that the next pattern splits.
class Splitter {
 public:
  explicit Splitter(const TokenizerSpec& spec);
  ~Splitter();

  void split(std::string_view input, const TextSink& piece) const;

 private:
  class Pattern;
  struct Scratch;

  void split_from(size_t stage, std::string_view input, Scratch& scratch, const TextSink& piece) const;

  std::vector<Pattern> patterns_;
};

}  // namespace silt
