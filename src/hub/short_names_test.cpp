#include "hub/short_names.h"

#include <gtest/gtest.h>

#include "base/error.h"

namespace silt {
namespace {

TEST(ShortNames, NameTheMakersRepositories) {
  EXPECT_EQ(expand_name("smollm2"), "HuggingFaceTB/SmolLM2-360M-Instruct");
  EXPECT_EQ(expand_name("SmolLM2:135M"), "HuggingFaceTB/SmolLM2-135M-Instruct");
  EXPECT_EQ(expand_name("smollm3:latest"), "HuggingFaceTB/SmolLM3-3B");
  EXPECT_EQ(expand_name("qwen3.5:0.8b"), "Qwen/Qwen3.5-0.8B");
  for (const char* other : {"", "smollm2:9b", "org/name", "https://example.com/org/name", "hf.com/org/name"}) {
    EXPECT_EQ(expand_name(other), std::nullopt) << other;
  }
}

TEST(ShortNames, AddressesNameTheirRepositoryAndFile) {
  for (const char* page : {"https://huggingface.co/a/b", "huggingface.co/a/b/", "hf://a/b", "https://hf.co/a/b#usage",
                           "https://www.huggingface.co/a/b/tree/main", "https://huggingface.co/a/b?library=x",
                           "https://huggingface.co/a/b/blob/main/config.json", "hf.co/a/b/discussions/12"}) {
    EXPECT_EQ(expand_name(page), "a/b") << page;
  }
  for (const char* file : {"hf.co/a/b:b-Q8_0", "https://huggingface.co/a/b/blob/main/b-Q8_0.gguf",
                           "https://huggingface.co/a/b/resolve/main/Q8_0/b-Q8_0-00002-of-00003.gguf?download=true",
                           "https://huggingface.co/a/b?show_file_info=Q8_0%2Fb-Q8_0.gguf&x=1"}) {
    EXPECT_EQ(expand_name(file), "a/b:b-Q8_0") << file;
  }
  for (const char* other : {"hf.co/a", "hf.co/datasets/a/b", "https://huggingface.co/a/b/tree/v2"}) {
    EXPECT_THROW(expand_name(other), Error) << other;
  }
}

}  // namespace
}  // namespace silt
