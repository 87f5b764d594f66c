// How a model's files say that its states become one vector or score: a folder's sentence-transformers files, or a
// GGUF's pooling_type.
#pragma once

#include <string>

#include "formats/model_file.h"

namespace silt {

enum class Pooling : uint8_t { mean, first, last };

struct EmbeddingConfig {
  Pooling pooling = Pooling::first;
  bool reranks = false;        // it is a cross-encoder, which scores a query and a document together
  bool sigmoid = true;         // whether a score is the sigmoid of the logit, or the logit
  int max_tokens = INT32_MAX;  // of an input
  bool lower_case = false;     // even if the tokenizer keeps case
  StringMap prompts;           // prefixes for an input, by name
  std::string default_prompt;  // a name, or empty
};

bool is_bert(const ModelFile& file);  // or Nomic BERT

// Whether the file holds an embedding model or a reranker, and no model that generates. It may still be unsupported.
bool is_embedding_model(const ModelFile& file);

EmbeddingConfig read_embedding_config(const ModelFile& file);

}  // namespace silt
