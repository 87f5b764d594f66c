// What the command line cannot show. tests/test_tokenizer.py compares the encoding with the tokenizers library.
#include "tokenizer/tokenizer.h"

#include <gmock/gmock.h>

#include "base/error.h"

namespace silt {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Strings = std::vector<std::string>;

enum : int32_t { a, b, less, more, space, ab, lead, trail, im_end, think, bb, padding, start, last_padding };

ModelFile sample() {
  ModelFile file;
  file.metadata.entries = {
      {"tokenizer.ggml.model", "gpt2"},
      {"tokenizer.ggml.pre", "llama-bpe"},
      {"tokenizer.ggml.tokens",
       Strings{"a", "b", "<", ">", "Ġ", "ab", "Ã", "©", "<|im_end|>", "<a>", "bb", "[PAD11]", "<b>", "[PAD13]"}},
      {"tokenizer.ggml.token_type", std::vector<int64_t>{1, 1, 1, 1, 1, 1, 1, 1, 3, 4, 3, 5, 3, 5}},
      {"tokenizer.ggml.merges", Strings{"a b", "b b"}},
      {"tokenizer.ggml.bos_token_id", int64_t{start}},
      {"tokenizer.ggml.eos_token_id", int64_t{bb}}};
  return file;
}

std::vector<int32_t> encode_parts(const std::vector<PromptPart>& parts) { return Tokenizer(sample()).encode(parts); }

TEST(Tokenizer, UsersCannotWriteControlTokens) {
  EXPECT_THAT(encode_parts({{"<b>", false}, {"<b>", true}, {"<b>", false}}), ElementsAre(start, less, b, more, start));
  EXPECT_THAT(encode_parts({{"<", false}, {"b", true}, {">", false}}), ElementsAre(less, b, more));
}

TEST(Tokenizer, MergesNeverYieldControlTokens) { EXPECT_THAT(encode_parts({{"bb", true}}), ElementsAre(b, b)); }

TEST(Tokenizer, PartsOtherwiseActAsOneText) {
  EXPECT_THAT(encode_parts({{"a", false}, {"b", true}}), ElementsAre(ab));
  EXPECT_THAT(encode_parts({{"<a>", true}}), ElementsAre(think));
  EXPECT_THAT(encode_parts({{"<", false}, {"", true}, {"b>", false}}), ElementsAre(start));
}

TEST(Tokenizer, GivesEachTokensBytes) {
  const Tokenizer tokenizer(sample());
  EXPECT_EQ(tokenizer.decode(tokenizer.encode("ab é<a><|im_end|>")), "ab é<a><|im_end|>");
  EXPECT_EQ(tokenizer.bytes(lead), "\xc3");
  for (const int32_t silent : std::vector<int32_t>{padding, last_padding, -1, 1000}) {
    EXPECT_EQ(tokenizer.bytes(silent), "");
  }
  EXPECT_EQ(tokenizer.size(), last_padding);
}

TEST(Tokenizer, KnowsTheSpecialTokens) {
  const Tokenizer tokenizer(sample());
  EXPECT_EQ(tokenizer.start_token(), start);
  EXPECT_TRUE(tokenizer.adds_start_token());
  EXPECT_EQ(tokenizer.end_token(), bb);
  EXPECT_THAT(tokenizer.stop_tokens(), ElementsAre(im_end, bb));
  EXPECT_TRUE(tokenizer.is_control(im_end));
  EXPECT_FALSE(tokenizer.is_control(think));
}

TEST(Tokenizer, SmolLm3TakesAWordThatIsATokenWhole) {
  ModelFile file = sample();
  file.metadata.entries["tokenizer.ggml.pre"] = "smaug-bpe";
  file.metadata.entries["tokenizer.ggml.merges"] = Strings{"b b"};
  EXPECT_THAT(Tokenizer(file).encode("ab"), ElementsAre(a, b));
  file.metadata.entries["smollm3.block_count"] = int64_t{36};
  EXPECT_THAT(Tokenizer(file).encode("ab"), ElementsAre(ab));
}

TEST(Tokenizer, GivesUpOnlyOnTextFarBeyondTheContext) {
  const Tokenizer tokenizer(sample());
  EXPECT_EQ(tokenizer.encode(std::string(1000, 'a'), 10).size(), 1000);
  for (const std::string unit : {"a", "a ", "<a>a"}) {
    std::string many;
    while (many.size() < 200'000) many += unit;
    EXPECT_THAT([&] { tokenizer.encode(many, 10); }, ThrowsMessage<PromptTooLong>(HasSubstr("> 10 maximum")));
  }
}

// Each merge here outranks the one to its left, so the last letter of the run decides how all the others pair up.
TEST(Tokenizer, AMergeMayReachBackBeyondAWindowsOverlap) {
  const std::string run = "ABCDEFGHIJKLMNOPQRSTUVWXYZbcdefghijklmnopqrstuvwxyz";
  Strings tokens{"a"};
  Strings merges;
  for (size_t at = run.size(); at-- > 0;) {
    tokens.push_back(run.substr(at, 1));
    if (at + 1 == run.size()) continue;
    tokens.push_back(run.substr(at, 2));
    merges.push_back(text("{} {}", run[at], run[at + 1]));
  }
  ModelFile file;
  file.metadata.entries = {{"tokenizer.ggml.model", "gpt2"},
                           {"tokenizer.ggml.pre", "gpt-2"},
                           {"tokenizer.ggml.tokens", tokens},
                           {"tokenizer.ggml.token_type", std::vector<int64_t>(tokens.size(), 1)},
                           {"tokenizer.ggml.merges", merges}};
  const Tokenizer tokenizer(file);
  for (size_t before = 1990; before < 2050; ++before) {
    std::vector<int32_t> expected = tokenizer.encode(run);
    expected.insert(expected.begin(), before, 0);
    EXPECT_EQ(tokenizer.encode(std::string(before, 'a') + run), expected) << before;
  }
}

TEST(Tokenizer, NamesWhatItCannotUse) {
  const auto refuses = [](const std::string& key, const Metadata::Entry& value, const std::string& cause) {
    ModelFile file = sample();
    file.metadata.entries["tokenizer.ggml." + key] = value;
    EXPECT_THAT([&] { Tokenizer{file}.size(); }, ThrowsMessage<Error>(HasSubstr(cause)));
  };
  refuses("model", "llama", "kind \"llama\"");
  refuses("pre", "tekken", "pre-tokenizer \"tekken\"");
  refuses("token_type", std::vector<int64_t>{1}, "1 token types");
  refuses("merges", Strings{"b a"}, "merge \"b a\"");
  refuses("merges", Strings{"ab"}, "merge \"ab\"");
}

}  // namespace
}  // namespace silt
