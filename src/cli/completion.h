// Shell completion. A small script in each shell hands the line to `silt completion --line`, which knows the grammar.
#pragma once

#include <string>
#include <vector>

namespace silt {

struct OptionOutline {
  std::string name;  // with its dashes, or a positional argument's
  std::string help;
  bool takes_value = false;
};

struct CommandOutline {
  std::string name;
  std::string summary;
  std::vector<OptionOutline> options;
};

inline const std::vector<std::string> completed_shells{"bash", "zsh", "fish"};
inline const std::vector<std::string> device_names{"auto", "cpu", "cuda", "metal", "mlx", "reference"};

std::string completion_script(const std::string& shell);

// For the command line up to the cursor: a line for each word that fits, with a tab and a description after it. Where
// there are none, the shell offers files.
std::string complete_line(const std::vector<CommandOutline>& commands, const std::string& line);

}  // namespace silt
