#include "formats/safetensors.h"

#include "formats/testing/damage.h"

namespace silt {
namespace {

using testing::ElementsAre;
using testing::Pair;

std::string sample_safetensors() {
  const std::vector<float> values{1, 2, 3, 4, 5, 6};
  const std::vector<HostTensor> tensors{make_tensor("matrix", {2, 3}, values), make_tensor("empty", {0, 3}, {}),
                                        make_tensor("one", Type::bf16, {1}, {std::byte{0x80}, std::byte{0x3f}})};
  return serialize_safetensors(tensors, {{"note", "\"größe\"\n"}});
}

std::string with_header(const std::string& header) {
  const uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + header + std::string(8, '\0');
}

std::string entry(const std::string& dtype, const std::string& shape, const std::string& offsets) {
  return text(R"({{"dtype": "{}", "shape": {}, "data_offsets": {}}})", dtype, shape, offsets);
}

TEST(Safetensors, ReadsWhatItWrites) {
  const std::string content = sample_safetensors();
  const Safetensors file = parse_safetensors(bytes_of(content), "sample");
  EXPECT_THAT(file.metadata, ElementsAre(Pair("note", "\"größe\"\n")));
  EXPECT_THAT(file.tensors.at("matrix").shape, ElementsAre(2, 3));
  EXPECT_THAT(file.tensors.at("matrix").to_floats(), ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(file.tensors.at("one").to_floats(), ElementsAre(1));
  EXPECT_EQ(file.tensors.at("empty").elements(), 0);
}

TEST(Safetensors, KeepsOtherTypesAside) {
  const std::string content = with_header(R"({"steps": )" + entry("I64", "[]", "[0, 8]") + "}");
  EXPECT_EQ(parse_safetensors(bytes_of(content), "sample").unreadable.at("steps").type_name, "I64");
}

TEST(Safetensors, NamesTheDamage) {
  const auto refuses = [](const std::string& value, const std::string& cause) {
    expect_refusal(parse_safetensors, with_header(R"({"a": )" + value + "}"), cause);
  };
  refuses("7", "no dtype");
  refuses(entry("F32", "[-2]", "[0, 8]"), "no valid shape");
  refuses(entry("F32", "[2]", "[0]"), "no offsets");
  refuses(entry("F32", "[2]", "[8, 0]"), "ends before it begins");
  refuses(entry("F32", "[3]", "[0, 12]"), "cut off");
  refuses(entry("F32", "[3]", "[0, 8]"), "shape denies");
  refuses(entry("F32", "[4294967296, 4294967296]", "[0, 0]"), "impossible dimension");
  refuses(entry("F32", "[2]", "[0, 8]") + R"(, "b": )" + entry("F32", "[1]", "[4, 8]"), "overlap");
  refuses(std::string(100'000, '['), "deep");
  expect_refusal(parse_safetensors, with_header(R"({"__metadata__": {"a": 1}})"), "not a string");
  expect_refusal(parse_safetensors, with_header("[]"), "instead of an object");
  expect_refusal(parse_safetensors, std::string(64, '\xff'), "byte header");
}

TEST(Safetensors, RefusesEveryCutOffCopy) { expect_every_prefix_refused(parse_safetensors, sample_safetensors()); }

TEST(Safetensors, SurvivesMutations) { expect_mutations_handled(parse_safetensors, sample_safetensors()); }

}  // namespace
}  // namespace silt
