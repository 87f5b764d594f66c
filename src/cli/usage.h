// What works on the command line's grammar as a whole: the choice of the model, help, suggestions and completion.
#pragma once

#include "cli/options.h"

namespace CLI {  // NOLINT(readability-identifier-naming): CLI11's
class App;
}

namespace silt {

// Lets these commands go without MODEL, and has MODEL@NAME choose a pocket in all.
void use_default_model(CLI::App& app, const std::vector<std::string>& commands, ModelOptions& model);

// `help` and `completion`.
void define_guidance(CLI::App& app);

// Runs the command. Returns the exit status: 0, or 2 for wrong usage, which it explains.
int parse_and_run(CLI::App& app, std::vector<std::string> words);

}  // namespace silt
