// A GGUF holds the vocabulary, but only a name for the steps before BPE.
#include <algorithm>

#include "base/error.h"
#include "tokenizer/spec.h"

namespace silt {
namespace {

enum class TokenType : uint8_t { normal = 1, unknown = 2, control = 3, user_defined = 4, unused = 5 };

// The pattern of Llama 3 and its descendants, which differ in what a word is made of and in the digits per piece.
std::string word_pattern(std::string_view letters, std::string_view digits) {
  return text(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?[{0}]+|{1}| ?[^\s{0}\p{{N}}]+[\r\n]*|)"
              R"(\s*[\r\n]+|\s+(?!\S)|\s+)",
              letters, digits);
}

void choose_pre_tokenizer(std::string_view name, TokenizerSpec& spec) {
  const auto is_one_of = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::find(names, name) != names.end();
  };
  if (name == "qwen35") {
    spec.patterns = {word_pattern(R"(\p{L}\p{M})", digit_pattern)};
    spec.nfc = true;
  } else if (is_one_of({"qwen2", "deepseek-r1-qwen"})) {
    spec.patterns = {word_pattern(R"(\p{L})", digit_pattern)};
    spec.nfc = true;
  } else if (is_one_of({"llama-bpe", "llama3", "llama-v3"})) {
    spec.patterns = {word_pattern(R"(\p{L})", R"(\p{N}{1,3})")};
    spec.ignore_merges = true;
    spec.adds_start = true;
  } else if (is_one_of({"dbrx", "smaug-bpe"})) {
    spec.patterns = {word_pattern(R"(\p{L})", R"(\p{N}{1,3})")};
  } else if (is_one_of({"smollm", "starcoder", "refact"})) {
    spec.patterns = {std::string(digit_pattern), std::string(gpt2_pattern)};
  } else if (is_one_of({"gpt-2", "phi-2"})) {
    spec.patterns = {std::string(gpt2_pattern)};
  } else {
    fail("{} needs the pre-tokenizer \"{}\"; silt has qwen35, qwen2, llama-bpe, smollm and gpt-2", spec.source,
         printable(name));
  }
}

void read_tokens(const Metadata& metadata, TokenizerSpec& spec) {
  const std::vector<std::string>& tokens = metadata.strings("tokenizer.ggml.tokens");
  const std::vector<int64_t> types = metadata.integers("tokenizer.ggml.token_type");
  if (tokens.size() > max_tokens) fail("{} has {} tokens; the limit is {}", spec.source, tokens.size(), max_tokens);
  if (types.size() != tokens.size()) {
    fail("{} is damaged: it has {} tokens but {} token types", spec.source, tokens.size(), types.size());
  }
  for (size_t id = 0; id < tokens.size(); ++id) {
    const auto type = static_cast<TokenType>(types[id]);
    spec.spellings.push_back(type == TokenType::unused ? std::string_view() : tokens[id]);
    const bool control = type == TokenType::control || type == TokenType::unknown;
    if (control || type == TokenType::user_defined) {
      spec.added.push_back({.text = tokens[id], .id = static_cast<int32_t>(id), .control = control});
    }
  }
}

void read_special_ids(const Metadata& metadata, TokenizerSpec& spec) {
  if (const char* key = "tokenizer.ggml.add_bos_token"; metadata.has(key)) spec.adds_start = metadata.flag(key);
  if (const char* key = "tokenizer.ggml.bos_token_id"; metadata.has(key)) spec.start = metadata.integer(key);
  if (const char* key = "tokenizer.ggml.eos_token_id"; metadata.has(key)) spec.end = metadata.integer(key);
  if (const char* key = "tokenizer.ggml.add_eos_token"; metadata.has(key) && metadata.flag(key))
    spec.closing = spec.end;
  for (const char* key :
       {"tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id", "tokenizer.ggml.eos_token_ids"}) {
    if (metadata.has(key)) std::ranges::copy(metadata.integers(key), std::back_inserter(spec.stops));
  }
}

// A tokenizer.json may write a class of one member without its brackets.
std::string name_pre_tokenizer(const TokenizerSpec& spec) {
  const auto plain_patterns = [](std::vector<std::string> patterns) {
    constexpr std::string_view letters = R"([\p{L}])";
    for (std::string& pattern : patterns) {
      const size_t at = pattern.find(letters);
      if (at != std::string::npos) pattern.replace(at, letters.size(), letters.substr(1, letters.size() - 2));
    }
    return patterns;
  };
  for (const char* name : {"qwen35", "qwen2", "llama-bpe", "dbrx", "smollm", "gpt-2"}) {
    TokenizerSpec named;
    choose_pre_tokenizer(name, named);
    if (plain_patterns(named.patterns) == plain_patterns(spec.patterns) && named.ignore_merges == spec.ignore_merges) {
      return name;
    }
  }
  fail("a GGUF has no name for the pre-tokenizer of {}; export the model as a folder", spec.source);
}

}  // namespace

GgufVocabulary gguf_vocabulary(const TokenizerSpec& spec, int size) {
  GgufVocabulary vocabulary{name_pre_tokenizer(spec)};
  for (int32_t id = 0; id < size; ++id) {
    const bool has_text = id < spec.spellings.size() && !spec.spellings[id].empty();
    vocabulary.tokens.push_back(has_text ? std::string(spec.spellings[id]) : text("[PAD{}]", id));
    vocabulary.types.push_back(static_cast<int32_t>(has_text ? TokenType::normal : TokenType::unused));
  }
  for (const AddedToken& token : spec.added) {
    if (token.id >= size) continue;
    vocabulary.tokens[token.id] = token.text;
    vocabulary.types[token.id] = static_cast<int32_t>(token.control ? TokenType::control : TokenType::user_defined);
  }
  return vocabulary;
}

TokenizerSpec read_gguf_tokenizer(const Metadata& metadata) {
  TokenizerSpec spec{.source = metadata.source};
  if (const std::string& kind = metadata.string("tokenizer.ggml.model"); kind != "gpt2") {
    fail("{} has a tokenizer of the kind \"{}\"; silt reads only byte-level BPE (gpt2)", spec.source, printable(kind));
  }
  choose_pre_tokenizer(metadata.string("tokenizer.ggml.pre"), spec);
  // SmolLM3 has Llama 3's vocabulary under the name smaug-bpe, which says nothing of the tokens that no merge reaches.
  if (metadata.has("smollm3.block_count")) spec.ignore_merges = true;
  read_tokens(metadata, spec);
  spec.merges = StringList(metadata.strings("tokenizer.ggml.merges"));
  read_special_ids(metadata, spec);
  return spec;
}

}  // namespace silt
