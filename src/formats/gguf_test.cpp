#include "formats/gguf.h"

#include "formats/testing/damage.h"

namespace silt {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

template <class Number>
std::string raw(Number value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string u32(uint32_t value) { return raw(value); }
std::string u64(uint64_t value) { return raw(value); }
std::string counted(const std::string& string) { return u64(string.size()) + string; }

// A small file, with the fields that the tests damage.
struct SampleGguf {
  uint32_t version = 3;
  uint64_t tensors = 3;
  uint32_t alignment = 64;
  uint64_t names = 2;
  std::string last_key = "rate";
  uint64_t columns = 32;
  uint64_t rows = 2;
  uint64_t offset = 128;

  std::string content() const {
    std::string file = "GGUF" + u32(version) + u64(tensors) + u64(6);
    file += counted("general.alignment") + u32(4) + u32(alignment);
    file += counted("below") + u32(3) + raw<int16_t>(-2);
    file += counted("tied") + u32(7) + '\1';
    file += counted("names") + u32(9) + u32(8) + u64(names) + counted("a") + counted("bc");
    file += counted("layers") + u32(9) + u32(7) + u64(2) + '\1' + '\0';
    file += counted(last_key) + u32(6) + raw(0.5F);
    file += counted("norm") + u32(1) + u64(2) + u32(0) + u64(0);
    file += counted("exotic") + u32(1) + u64(256) + u32(34) + u64(64);
    file += counted("matrix") + u32(2) + u64(columns) + u64(rows) + u32(8) + u64(offset);
    file.resize((file.size() + 63) / 64 * 64);
    return file + raw(1.5F) + raw(-3.0F) + std::string(56 + 64, '\0') + std::string(68, '\1');
  }
};

TEST(Gguf, ReadsMetadataAndTensorsOfBothVersions) {
  for (const uint32_t version : {2, 3}) {
    const std::string content = SampleGguf{.version = version}.content();
    const ModelFile file = parse_gguf(bytes_of(content), "sample");
    EXPECT_EQ(file.metadata.integer("below"), -2);
    EXPECT_EQ(file.metadata.number("below"), -2.0);
    EXPECT_THAT(file.metadata.integers("below"), ElementsAre(-2));
    EXPECT_TRUE(file.metadata.flag("tied"));
    EXPECT_THAT(file.metadata.strings("names"), ElementsAre("a", "bc"));
    EXPECT_THAT(file.metadata.integers("layers"), ElementsAre(1, 0));
    EXPECT_EQ(file.metadata.number("rate"), 0.5);
    EXPECT_THAT(file.tensor("norm").to_floats(), ElementsAre(1.5F, -3.0F));
    EXPECT_THAT(file.tensor("matrix").shape, ElementsAre(2, 32));
    EXPECT_EQ(file.tensor("matrix").type, Type::q8_0);
  }
}

TEST(Gguf, NamesWhatIsMissingOrUnreadable) {
  const std::string content = SampleGguf{}.content();
  const ModelFile file = parse_gguf(bytes_of(content), "sample");
  EXPECT_THAT([&] { file.metadata.integer("depth"); }, ThrowsMessage<Error>(HasSubstr("lacks the setting depth")));
  EXPECT_THAT([&] { file.metadata.integer("rate"); }, ThrowsMessage<Error>(HasSubstr("must be an integer")));
  EXPECT_THAT([&] { file.tensor("head"); }, ThrowsMessage<Error>(HasSubstr("lacks the tensor head")));
  EXPECT_THAT([&] { file.tensor("exotic"); }, ThrowsMessage<Error>(HasSubstr("type TQ1_0")));
}

TEST(Gguf, NamesTheDamage) {
  const auto refuses = [](const SampleGguf& sample, const std::string& cause) {
    expect_refusal(parse_gguf, sample.content(), cause);
  };
  refuses({.version = 1}, "version 1");
  refuses({.tensors = uint64_t{1} << 60}, "tensors, over the limit");
  refuses({.alignment = 0}, "alignment");
  refuses({.alignment = 48}, "alignment");
  refuses({.names = uint64_t{1} << 40}, "items in names");
  refuses({.last_key = "tied"}, "occurs twice");
  refuses({.columns = 33}, "multiple of 32");
  refuses({.columns = uint64_t{1} << 32, .rows = uint64_t{1} << 32}, "impossible dimension");
  refuses({.rows = ~uint64_t{0}}, "impossible dimension");
  refuses({.rows = 3}, "cut off");
  refuses({.offset = 0}, "overlaps");
  refuses({.offset = 32}, "misaligned");
  refuses({.offset = ~uint64_t{63}}, "cut off");
  expect_refusal(parse_gguf, "<!DOCTYPE html>\n", "not a GGUF file");
  expect_refusal(parse_gguf, "version https://git-lfs.github.com/spec/v1\n", "LFS pointer");
}

TEST(Gguf, RefusesEveryCutOffCopy) { expect_every_prefix_refused(parse_gguf, SampleGguf{}.content()); }

TEST(Gguf, SurvivesMutations) { expect_mutations_handled(parse_gguf, SampleGguf{}.content()); }

TEST(Gguf, NamesTheParts) {
  EXPECT_THAT(gguf_part_names("a/m-00002-of-00002.gguf"),
              ElementsAre("a/m-00001-of-00002.gguf", "a/m-00002-of-00002.gguf"));
  for (const char* name : {"m.gguf", "m-00001-of-00000.gguf", "m-00001-of-0000x.gguf"}) {
    EXPECT_THAT(gguf_part_names(name), ElementsAre(name));
  }
}

}  // namespace
}  // namespace silt
