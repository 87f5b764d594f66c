// Turns the options that all commands share into a loaded model.
#pragma once

#include "chat/assistant.h"
#include "cli/options.h"

namespace silt {

// Downloads a hub model on first use.
ModelFile open_model(const std::string& name);

// For commands that need no tokenizer. The file must outlive the engine.
std::unique_ptr<Engine> load_engine(const ModelFile& file, const ModelOptions& options);

std::unique_ptr<Assistant> load_assistant(const ModelOptions& options);

}  // namespace silt
