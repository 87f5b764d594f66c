// Ollama's routes that list, describe, pull and delete models.
#pragma once

#include "server/models/models.h"

namespace silt {

HttpResponse ollama_version();
HttpResponse ollama_tags(Models& models, const HttpRequest& request);
HttpResponse ollama_ps(Models& models, const HttpRequest& request);
HttpResponse ollama_show(Models& models, const HttpRequest& request);

// For the owner alone.
HttpResponse ollama_pull(Models& models, const HttpRequest& request);
HttpResponse ollama_delete(Models& models, const HttpRequest& request);

}  // namespace silt
