#include "tokenizer/wordpiece.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "formats/json.h"
#include "text/characters.h"
#include "tokenizer/spec.h"

namespace silt {
namespace {

constexpr size_t largest_wordpiece_file = 64'000'000;
constexpr size_t longest_word = 1000;  // matching takes time quadratic in it

enum class CharacterClass : uint8_t { dropped, space, punctuation, mark, other };

CharacterClass classify(char32_t code) {
  if (code == '\t' || code == '\n' || code == '\r') return CharacterClass::space;
  if (code == replacement_character) return CharacterClass::dropped;
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  const auto within = [&](utf8proc_category_t first, utf8proc_category_t last) {
    return category >= first && category <= last;
  };
  if (within(UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO)) return CharacterClass::dropped;
  if (within(UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP)) return CharacterClass::space;
  // ASCII's symbols count as punctuation.
  if (within(UTF8PROC_CATEGORY_PC, code < 0x80 ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO))
    return CharacterClass::punctuation;
  return category == UTF8PROC_CATEGORY_MN ? CharacterClass::mark : CharacterClass::other;
}

// The blocks of CJK ideographs, as the tokenizers library has them.
bool is_ideograph(char32_t code) {
  constexpr std::array<std::pair<char32_t, char32_t>, 7> blocks{{{0x3400, 0x4DBF},
                                                                 {0x4E00, 0x9FFF},
                                                                 {0xF900, 0xFAFF},
                                                                 {0x20000, 0x2A6DF},
                                                                 {0x2A700, 0x2B81F},
                                                                 {0x2B920, 0x2CEAF},
                                                                 {0x2F800, 0x2FA1F}}};
  return std::ranges::any_of(blocks, [&](const auto& block) { return code >= block.first && code <= block.second; });
}

}  // namespace

WordPiece::WordPiece(const ModelFile& file, bool lower_case) {
  const bool is_gguf = file.container == Container::gguf;
  const Path path = is_gguf ? file.path : file.path / "tokenizer.json";
  is_gguf ? read_gguf(file.metadata) : read_folder(path);
  lower_case_ |= lower_case;
  const auto special = [&](std::string_view name) {
    const Pieces& pieces = is_gguf ? continuing_ : initial_;
    const auto found = pieces.find(name);
    if (found == pieces.end()) fail("{} lacks the token {}", path.string(), name);
    return found->second;
  };
  unknown_ = special("[UNK]");
  start_ = special("[CLS]");
  separator_ = special("[SEP]");
}

void WordPiece::read_folder(const Path& path) {
  const nlohmann::json document = parse_json_object(read_file(path, largest_wordpiece_file), path.string());
  const auto expect = [&](bool supported, std::string_view what) {
    if (!supported) fail("{}: silt reads only BERT's WordPiece tokenizer here, but {}", path.string(), what);
  };
  try {
    const nlohmann::json& model = document.at("model");
    const nlohmann::json& normalizer = document.at("normalizer");
    expect(model.contains("continuing_subword_prefix") && model.value("type", "WordPiece") == "WordPiece",
           "this is another kind");
    expect(normalizer.at("type") == "BertNormalizer" && normalizer.at("clean_text") == true &&
               document.at("pre_tokenizer").at("type") == "BertPreTokenizer",
           "this has another normalizer or pre-tokenizer");
    for (const nlohmann::json& token : document.at("added_tokens")) {
      expect(token.at("special") == true, "this has the added token " + printable(token.at("content").dump()));
    }
    lower_case_ = normalizer.at("lowercase");
    strip_accents_ = normalizer.at("strip_accents").is_null() ? lower_case_ : normalizer["strip_accents"].get<bool>();
    split_chinese_ = normalizer.at("handle_chinese_chars");
    max_word_characters_ = std::min(model.at("max_input_chars_per_word").get<size_t>(), longest_word);
    const std::string prefix = model.at("continuing_subword_prefix");
    for (const auto& [piece, id] : model.at("vocab").get_ref<const nlohmann::json::object_t&>()) {
      initial_[piece] = id;
      if (piece.starts_with(prefix)) continuing_[piece.substr(prefix.size())] = id;
    }
  } catch (const nlohmann::json::exception& error) {
    fail("{} is damaged: {}", path.string(), printable(error.what()));
  }
}

// A GGUF marks the initial pieces instead, and leaves the special tokens unmarked. It does not say whether the model is
// uncased, but its vocabulary does.
void WordPiece::read_gguf(const Metadata& metadata) {
  constexpr std::string_view marker = "\u2581";
  if (const std::string& kind = metadata.string("tokenizer.ggml.model"); kind != "bert") {
    fail("{} has a tokenizer of the kind \"{}\"; for BERT, silt reads only WordPiece (bert)", metadata.source,
         printable(kind));
  }
  const std::vector<std::string>& pieces = metadata.strings("tokenizer.ggml.tokens");
  if (pieces.size() > max_tokens) fail("{} has {} tokens; the limit is {}", metadata.source, pieces.size(), max_tokens);
  for (int32_t id = 0; id < std::ssize(pieces); ++id) {
    const std::string& piece = pieces[id];
    (piece.starts_with(marker) ? initial_[piece.substr(marker.size())] : continuing_[piece]) = id;
  }
  lower_case_ = strip_accents_ = !initial_.contains("A");
}

void WordPiece::encode_word(std::string_view word, size_t characters, std::vector<int32_t>& tokens) const {
  const size_t before = tokens.size();
  for (size_t size = word.size(); size > 0 && characters <= max_word_characters_;) {
    const Pieces& pieces = tokens.size() == before ? initial_ : continuing_;
    if (const auto found = pieces.find(word.substr(0, size)); found != pieces.end()) {
      tokens.push_back(found->second);
      word.remove_prefix(size);
      size = word.size();
    } else {
      size -= character_before(word, size).size;
    }
  }
  if (word.empty()) return;
  tokens.resize(before);
  tokens.push_back(unknown_);
}

std::vector<int32_t> WordPiece::encode(std::string_view input) const {
  if (const size_t valid = valid_utf8_size(input); valid != input.size()) {
    fail("the text is not UTF-8: it has the byte {} at offset {}", printable(input.substr(valid, 1)), valid);
  }
  std::vector<int32_t> tokens;
  std::string word;
  size_t characters = 0;
  const auto finish_word = [&] {
    encode_word(word, characters, tokens);
    word.clear();
    characters = 0;
  };
  const auto add = [&](char32_t code) {
    const CharacterClass kind = classify(code);
    if (kind == CharacterClass::dropped || (kind == CharacterClass::mark && strip_accents_)) return;
    if (kind == CharacterClass::space) return finish_word();
    const bool stands_alone = kind == CharacterClass::punctuation || (split_chinese_ && is_ideograph(code));
    if (stands_alone) finish_word();
    word += to_utf8(lower_case_ ? utf8proc_tolower(static_cast<int32_t>(code)) : code);
    ++characters;
    if (stands_alone) finish_word();
  };
  for (size_t at = 0; at < input.size();) {
    const auto [code, size] = character_at(input, at);
    at += size;
    if (code < 0x80 || !strip_accents_) {
      add(code);
      continue;
    }
    std::array<int32_t, 8> parts{};  // NFD makes at most four
    const auto count = utf8proc_decompose_char(code, parts.data(), parts.size(), UTF8PROC_DECOMPOSE, nullptr);
    std::for_each_n(parts.begin(), count, add);
  }
  finish_word();
  return tokens;
}

}  // namespace silt
