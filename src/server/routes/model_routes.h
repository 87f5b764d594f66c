// What llama.cpp's and vLLM's servers tell of their model: /tokenize, /detokenize and /props.
#pragma once

#include "generate/assistant.h"
#include "server/routes/fields.h"

namespace silt {

// `tokens` are those of the body's text or messages.
JsonValue describe_tokens(Assistant& assistant, Fields& body, std::span<const int32_t> tokens);
std::vector<int32_t> tokenize_text(const Assistant& assistant, Fields& body);

JsonValue detokenize(const Tokenizer& tokenizer, Fields& body);

JsonValue describe_properties(Assistant& assistant, const std::string& name, int slots);

}  // namespace silt
