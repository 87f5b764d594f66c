// What OpenAI's, llama.cpp's and vLLM's servers tell of their models: /v1/models, /tokenize, /detokenize and /props.
#pragma once

#include "server/models/models.h"
#include "server/routes/fields.h"

namespace silt {

// `tokens` are those of the body's text or messages.
JsonValue describe_tokens(Assistant& assistant, Fields& body, std::span<const int32_t> tokens);
std::vector<int32_t> tokenize_text(const Assistant& assistant, Fields& body);

JsonValue detokenize(const Tokenizer& tokenizer, Fields& body);

HttpResponse report_properties(Models& models, const HttpRequest& request);
HttpResponse list_models(Models& models, const HttpRequest& request);
HttpResponse find_model(Models& models, const HttpRequest& request, const std::string& name);

}  // namespace silt
