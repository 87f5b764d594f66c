// Embeddings in OpenAI's and Ollama's formats, and reranking in that of Cohere and Jina. docs/embeddings.md has them.
#pragma once

#include "server/models/models.h"

namespace silt {

HttpResponse create_embeddings(Models& models, const HttpRequest& request);
HttpResponse ollama_embed(Models& models, const HttpRequest& request);
HttpResponse rerank_documents(Models& models, const HttpRequest& request);

}  // namespace silt
