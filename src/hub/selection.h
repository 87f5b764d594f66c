// What a hub name means: which repository, and which of its files.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace silt {

struct HubName {
  std::string repository;    // org/name
  std::string quantization;  // empty for the safetensors model
};

// Nothing if the text is not org/name or org/name:QUANT.
std::optional<HubName> parse_hub_name(std::string_view name);

// The GGUF language models among a repository's files, each by its first part: no vision tower, no MTP head.
std::vector<std::string> gguf_models(const std::vector<std::string>& files);

// Those whose names hold `quantization` as a word, in either case. Where several do, only the shortest names count,
// so Q4_K_M means model-Q4_K_M.gguf rather than model-UD-Q4_K_M.gguf.
std::vector<std::string> gguf_models(const std::vector<std::string>& files, std::string_view quantization);

// The mmproj files that may be this model's, the likeliest first. One that names a model must name this one. Of those
// that name it equally well, 16 bits come first.
std::vector<std::string> projectors_for(const std::vector<std::string>& files, const std::string& model);

}  // namespace silt
