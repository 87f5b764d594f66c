#include "export/model_folder.h"

#include <algorithm>
#include <array>

namespace silt {

// The names are those that transformers, mlx-lm and the quantisers write and read.
bool is_side_file(std::string_view name) {
  constexpr auto settings = std::to_array<std::string_view>(
      {"generation_config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
       "added_tokens.json", "vocab.json", "merges.txt", "tokenizer.model", "chat_template.jinja", "chat_template.json",
       "preprocessor_config.json", "video_preprocessor_config.json", "processor_config.json", "quantize_config.json",
       "hf_quant_config.json"});
  constexpr auto terms =
      std::to_array<std::string_view>({"LICENSE", "LICENCE", "LICENSE-MODEL", "NOTICE", "USE_POLICY"});
  const std::string_view stem =
      name.ends_with(".txt") || name.ends_with(".md") ? name.substr(0, name.rfind('.')) : name;
  return std::ranges::count(settings, name) + std::ranges::count(terms, stem) > 0;
}

}  // namespace silt
