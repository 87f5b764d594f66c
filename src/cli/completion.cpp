#include "cli/completion.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/system.h"
#include "hub/installed.h"
#include "hub/short_names.h"
#include "pocket/names.h"

namespace silt {
namespace {

// bash replaces only what follows the word's last colon or equals sign, which it passes as $2.
constexpr std::string_view bash_script = R"sh(_silt() {
  local line=${COMP_LINE:0:COMP_POINT} word rest
  local kept=${line##*[[:space:]]}
  kept=${kept%"$2"}
  COMPREPLY=()
  while IFS=$'\t' read -r word rest; do
    printf -v word %q "${word#"$kept"}"
    COMPREPLY+=("$word")
  done < <(PROGRAM completion --line="$line" 2>/dev/null)
}
complete -o default -F _silt silt
)sh";

constexpr std::string_view zsh_script = R"sh(_silt() {
  local -a found
  found=(${(f)"$(PROGRAM completion --line="${words[1,CURRENT-1]} $PREFIX" 2>/dev/null)"})
  found=(${found//:/\\:})
  found=(${found/$'\t'/:})
  if (( $#found )); then _describe silt found; else _files; fi
}
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
compdef _silt silt
)sh";

constexpr std::string_view fish_script = R"sh(function __silt_complete
  set -l found (PROGRAM completion --line=(commandline -cp | string collect) 2>/dev/null)
  if set -q found[1]
    printf '%s\n' $found
  else
    __fish_complete_path (commandline -ct)
  end
end
complete -c silt -f -a '(__silt_complete)'
)sh";

using Candidates = std::map<std::string, std::string>;  // with their descriptions

// Quotes and backslashes are read as shells do. The last word is empty after a space.
std::vector<std::string> shell_words(const std::string& line) {
  std::vector<std::string> words(1);
  char quote = 0;
  for (size_t at = 0; at < line.size(); ++at) {
    const char letter = line[at];
    if (letter == '\\' && quote != '\'' && at + 1 < line.size()) {
      words.back() += line[++at];
    } else if (quote != 0 ? letter == quote : letter == '\'' || letter == '"') {
      quote = quote != 0 ? '\0' : letter;
    } else if (quote != 0 || (letter != ' ' && letter != '\t')) {
      words.back() += letter;
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  return words;
}

Candidates undescribed(const std::vector<std::string>& words, const std::string& before = "") {
  Candidates found;
  for (const std::string& word : words) found[before + word];
  return found;
}

Candidates command_candidates(const std::vector<CommandOutline>& commands) {
  Candidates found;
  for (const CommandOutline& command : commands) found[command.name] = command.summary;
  return found;
}

Candidates model_candidates(const std::string& command, const std::string& begun) {
  if (const size_t at = begun.rfind('@'); at != begun.npos) return undescribed(pocket_names(), begun.substr(0, at + 1));
  Candidates found;
  for (const InstalledModel& model : installed_models())
    found[model.name] = human_bytes(static_cast<double>(model.bytes));
  if (command == "rm") return found;
  if (found.empty() || !begun.empty() || command == "pull") {
    for (const std::string& name : short_names()) found.emplace(name, expand_name(name).value_or(""));
  }
  if (command == "pull") return found;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(".", unreadable)) {
    const Path name = entry.path().filename();
    if (name.extension() == ".gguf" || std::filesystem::exists(name / "config.json", unreadable)) found[name];
  }
  return found;
}

Candidates value_candidates(const std::string& option, const std::string& before) {
  if (option == "--device") return undescribed(device_names, before);
  return option == "--pocket" ? undescribed(pocket_names(), before) : Candidates();
}

Candidates candidates(const std::vector<CommandOutline>& commands, const std::vector<std::string>& words) {
  if (words.size() <= 2) return command_candidates(commands);
  const auto command = std::ranges::find(commands, words[1], &CommandOutline::name);
  if (command == commands.end()) return {};
  size_t positional = 0;
  for (size_t at = 2; at + 1 < words.size(); ++at) {
    const auto option = std::ranges::find(command->options, words[at], &OptionOutline::name);
    if (!words[at].starts_with('-')) {
      ++positional;
    } else if (option != command->options.end() && option->takes_value && ++at + 1 == words.size()) {
      return option->name == "--from" ? model_candidates(command->name, words.back())
                                      : value_candidates(option->name, "");
    }
  }
  const std::string& begun = words.back();
  if (begun.starts_with('-')) {
    if (const size_t at = begun.find('='); at != begun.npos) {
      return value_candidates(begun.substr(0, at), begun.substr(0, at + 1));
    }
    Candidates found;
    for (const OptionOutline& option : command->options) found[option.name] = option.help;
    return found;
  }
  if (positional > 0 && command->name != "rm" && command->name != "qa") return {};
  const auto takes = [&](const char* name) {
    return std::ranges::count(command->options, name, &OptionOutline::name) > 0;
  };
  if (takes("COMMAND")) return command_candidates(commands);
  if (takes("SHELL")) return undescribed(completed_shells);
  return takes("MODEL") || takes("NAME") ? model_candidates(command->name, begun) : Candidates();
}

}  // namespace

// It names the program itself, since ./silt would compile on a press of Tab.
std::string completion_script(const std::string& shell) {
  std::string program = "'";
  for (const char letter : executable_path().string()) {
    program += letter == '\'' || letter == '\\' ? text("'\\{}'", letter) : std::string(1, letter);
  }
  std::string script(shell == "bash" ? bash_script : shell == "zsh" ? zsh_script : fish_script);
  constexpr std::string_view mark = "PROGRAM";
  return script.replace(script.find(mark), mark.size(), program + "'");
}

std::string complete_line(const std::vector<CommandOutline>& commands, const std::string& line) {
  const std::vector<std::string> words = shell_words(line);
  std::string lines;
  for (const auto& [word, description] : candidates(commands, words)) {
    if (!word.starts_with(words.back()) || word.find_first_of("\t\n") != word.npos) continue;
    lines += text("{}{}{}\n", word, description.empty() ? "" : "\t", description);
  }
  return lines;
}

}  // namespace silt
