// BERT's tokenizer: normalisation, splitting at white space and punctuation, and WordPiece's greedy longest match.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/model_file.h"

namespace silt {

// Safe to use from several threads.
class WordPiece {
 public:
  // With `lower_case`, text is lower-cased even if the tokenizer's files do not ask for it.
  WordPiece(const ModelFile& file, bool lower_case);

  // Adds no special tokens, and finds none in the text. Fails on text that is not UTF-8.
  std::vector<int32_t> encode(std::string_view input) const;

  int32_t start_token() const { return start_; }          // [CLS]
  int32_t separator_token() const { return separator_; }  // [SEP]

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };
  using Pieces = std::unordered_map<std::string, int32_t, Hash, std::equal_to<>>;

  void read_folder(const Path& path);
  void read_gguf(const Metadata& metadata);
  void encode_word(std::string_view word, size_t characters, std::vector<int32_t>& tokens) const;

  Pieces initial_;
  Pieces continuing_;  // without their ##
  bool lower_case_ = true;
  bool strip_accents_ = true;
  bool split_chinese_ = true;
  size_t max_word_characters_ = 100;  // a longer word is [UNK]
  int32_t unknown_ = 0;
  int32_t start_ = 0;
  int32_t separator_ = 0;
};

}  // namespace silt
