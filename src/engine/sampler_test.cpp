#include "engine/sampler.h"

#include <gtest/gtest.h>

namespace silt {
namespace {

Sampling defaults_of(const std::string& architecture, Container container) {
  ModelFile file{.container = container};
  file.metadata.entries[container == Container::gguf ? "general.architecture" : "model_type"] = architecture;
  return choose_sampling({}, file, {.thinking = true, .thinks_by_default = true});
}

TEST(Sampler, EveryNameOfAnArchitectureHasItsModelCardsDefaults) {
  const auto expect = [](float temperature, Container container, std::initializer_list<const char*> names) {
    for (const char* name : names) {
      EXPECT_EQ(defaults_of(name, container).temperature, temperature) << name;
      EXPECT_EQ(defaults_of(name, container).top_k, temperature > 0 ? 20 : 0) << name;
    }
  };
  expect(1, Container::gguf, {"qwen35", "qwen35moe", "qwen4", "qwen4exp"});
  expect(1, Container::safetensors, {"qwen3_5", "qwen3_5_text", "qwen3_5_moe", "qwen3_5_moe_text"});
  expect(1, Container::safetensors, {"qwen4", "qwen4_text", "qwen4_exp", "qwen4_exp_text", "qwen4_moe_text"});
  expect(0.6F, Container::gguf, {"qwen3", "qwen3moe"});
  expect(0.6F, Container::safetensors, {"qwen3", "qwen3_moe"});
  for (const Container container : {Container::gguf, Container::safetensors}) {
    expect(0, container, {"llama", "smollm3", "qwen2"});
  }
}

}  // namespace
}  // namespace silt
