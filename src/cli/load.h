// Turns the options that all commands share into a loaded model.
#pragma once

#include "cli/options.h"
#include "generate/assistant.h"
#include "pocket/pocket_file.h"

namespace silt {

// Downloads a hub model on first use.
ModelFile open_model(const std::string& name, const std::optional<Path>& projector = {});
ModelFile open_model(const ModelOptions& options);  // with --quantize, --mmproj and --draft-model

Path pocket_path(const Model& model, const ModelOptions& options);

// With all the facts that wait to be carried over, of which it tells the user. Empty with --no-pocket.
PocketContents load_pocket(const Model& model, const ModelOptions& options);

// For a command that follows the file. It says what load_pocket() says. None with --no-pocket.
std::optional<Path> pocket_to_follow(const Model& model, const ModelOptions& options);

// With the model's facts, for commands that need no tokenizer. The file must outlive the engine.
std::unique_ptr<Engine> load_engine(const ModelFile& file, const ModelOptions& options);

// The text of --chat-template.
std::optional<std::string> given_template(const ModelOptions& options);

std::unique_ptr<Assistant> load_assistant(const ModelOptions& options);
std::unique_ptr<Assistant> load_untaught_assistant(const ModelOptions& options);

}  // namespace silt
