// What a model's files say about its tokenizer, in one form for GGUF and tokenizer.json.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/model_file.h"

namespace silt {

// Strings in one buffer: a vocabulary held this way takes a third of the memory.
class StringList {
 public:
  StringList() = default;
  explicit StringList(std::span<const std::string> strings) {
    for (const std::string& string : strings) push_back(string);
  }

  void push_back(std::string_view string) {
    letters_ += string;
    bounds_.push_back(static_cast<uint32_t>(letters_.size()));
  }

  int32_t size() const { return static_cast<int32_t>(bounds_.size() - 1); }

  std::string_view operator[](int32_t index) const {
    return {letters_.data() + bounds_[index], bounds_[index + 1] - bounds_[index]};
  }

 private:
  std::string letters_;  // the readers' limits keep this far below 4 GB
  std::vector<uint32_t> bounds_{0};
};

// A token that is cut out of the text before BPE sees it.
struct AddedToken {
  std::string text;
  int32_t id = 0;
  bool control = false;
  bool normalized = false;   // looked for after NFC
  bool strips_left = false;  // swallows the white space before it
  bool strips_right = false;
};

inline constexpr int32_t max_tokens = 1 << 21;

// GPT-2's pre-tokenizer, which tokenizer.json calls ByteLevel, and the one that it calls Digits.
inline constexpr std::string_view gpt2_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view digit_pattern = R"(\p{N})";

struct TokenizerSpec {
  std::string source;    // the file, for messages
  StringList spellings;  // by id, in GPT-2's printable alphabet; empty for an id without text
  StringList merges;     // "left right", most urgent first
  std::vector<AddedToken> added;
  std::vector<std::string> patterns;  // each splits the pieces of the one before
  bool nfc = false;
  bool ignore_merges = false;  // a piece that is a token is taken whole
  bool adds_start = false;
  std::optional<int64_t> start;  // these ids are not checked against the vocabulary
  std::optional<int64_t> end;
  std::optional<int64_t> closing;  // what the files append to raw text
  std::vector<int64_t> stops;
};

TokenizerSpec read_gguf_tokenizer(const Metadata& metadata);
TokenizerSpec read_folder_tokenizer(const ModelFile& file);

// As a GGUF holds it, padded to `size` tokens. Fails if a GGUF has no name for the pre-tokenizer.
struct GgufVocabulary {
  std::string pre_tokenizer;
  std::vector<std::string> tokens;
  std::vector<int32_t> types;
};
GgufVocabulary gguf_vocabulary(const TokenizerSpec& spec, int size);

}  // namespace silt
