#include "hub/selection.h"

#include <gmock/gmock.h>

namespace silt {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

TEST(HubName, SplitsRepositoryAndQuantization) {
  EXPECT_EQ(parse_hub_name("Qwen/Qwen3.5-4B").value().quantization, "");
  EXPECT_EQ(parse_hub_name("a/b-GGUF:Q4_K_M").value().repository, "a/b-GGUF");
  EXPECT_EQ(parse_hub_name("a/b-GGUF:Q4_K_M").value().quantization, "Q4_K_M");
  for (const char* other : {"", "a", "/a", "a/", "./a", "a/..", "a/b/c", "a--b/c", "a/b:", "a/b c", "a/b?c"}) {
    EXPECT_FALSE(parse_hub_name(other)) << other;
  }
}

TEST(HubSelection, FindsAQuantizationAsAWord) {
  const std::vector<std::string> files{"m-Q4_K_M.gguf",
                                       "m-UD-Q4_K_M.gguf",
                                       "m-UD-Q4_K_XL.gguf",
                                       "m-MTP.q5_0.gguf",
                                       "BF16/m-00001-of-00002.gguf",
                                       "BF16/m-00002-of-00002.gguf",
                                       "mmproj-F16.gguf",
                                       "mtp-m-Q8_0.gguf",
                                       "Q6_K.md"};
  EXPECT_THAT(gguf_models(files, "q4_k_m"), ElementsAre("m-Q4_K_M.gguf"));
  EXPECT_THAT(gguf_models(files, "UD-Q4_K_M"), ElementsAre("m-UD-Q4_K_M.gguf"));
  EXPECT_THAT(gguf_models(files, "Q4_K_XL"), ElementsAre("m-UD-Q4_K_XL.gguf"));
  EXPECT_THAT(gguf_models(files, "Q5_0"), ElementsAre("m-MTP.q5_0.gguf"));
  EXPECT_THAT(gguf_models(files, "BF16"), ElementsAre("BF16/m-00001-of-00002.gguf"));
  EXPECT_THAT(gguf_models(files, "m-UD-Q4_K_M.gguf"), ElementsAre("m-UD-Q4_K_M.gguf"));
  EXPECT_THAT(gguf_models(files, "mtp-m-Q8_0.gguf"), ElementsAre("mtp-m-Q8_0.gguf"));
  for (const char* absent : {"Q4_K", "F16", "Q8_0", "Q6_K"}) EXPECT_THAT(gguf_models(files, absent), IsEmpty());
}

}  // namespace
}  // namespace silt
