// Ollama's API: what its routes share. Its streams are one JSON value on each line, and its errors {"error": text}.
#pragma once

#include <chrono>

#include "server/routes/reply_writer.h"

namespace silt {

inline constexpr std::string_view json_lines_type = "application/x-ndjson";

std::string rfc3339_time(std::chrono::system_clock::time_point time);

Api read_ollama_chat, read_ollama_generate;

// Fills in what the request left open with the parameters and the system prompt of an Ollama Modelfile.
void apply_modelfile(const JsonValue& parameters, const std::string& system, CompletionRequest& ask);

// The reply to a request without a prompt, which only loads or unloads the model.
JsonValue describe_ollama_load(const std::string& model, bool is_chat, std::string_view reason);

}  // namespace silt
