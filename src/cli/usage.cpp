#include "cli/usage.h"

#include <CLI/CLI.hpp>

#include "base/error.h"
#include "base/spelling.h"
#include "cli/completion.h"
#include "cli/console.h"
#include "cli/default_model.h"
#include "pocket/names.h"

namespace silt {
namespace {

std::vector<CommandOutline> outline_of_commands(const CLI::App& app) {
  std::vector<CommandOutline> commands;
  for (const CLI::App* command : app.get_subcommands({})) {
    commands.push_back({command->get_name(), command->get_description()});
    for (const CLI::Option* option : command->get_options()) {
      const auto add = [&](const std::string& name) {
        commands.back().options.push_back({name, option->get_description(), option->get_items_expected_min() > 0});
      };
      if (option->get_group().empty()) continue;  // it is hidden
      if (option->get_positional()) add(option->get_name());
      for (const std::string& name : option->get_snames()) add("-" + name);
      for (const std::string& name : option->get_lnames()) add("--" + name);
    }
  }
  return commands;
}

// CLI11 gives the first argument to MODEL. If it is none, it belongs to the argument that comes after MODEL.
void pass_on_argument(CLI::App& command, const std::string& argument) {
  const std::vector<CLI::Option*> positional =
      command.get_options([](const CLI::Option* option) { return option->get_positional(); });
  CLI::Option& next = *positional[1];
  for (const CLI::Option* other : next.get_excludes()) {
    if (other->count() > 0) throw CLI::ExcludesError(next.get_name(), other->get_name());
  }
  std::vector<std::string> values = next.results();
  values.insert(values.begin(), argument);
  next.clear();
  next.add_result(values)->run_callback();
}

void choose_model(CLI::App& command, ModelOptions& model) {
  const std::vector<CLI::Option*> positional =
      command.get_options([](const CLI::Option* option) { return option->get_positional(); });
  const bool is_given = positional[0]->count() > 0;
  const bool has_room = positional.size() > 1 && (positional[1]->count() == 0 || positional[1]->get_expected_max() > 1);
  if (is_given && (!has_room || is_meant_as_model(model.name))) return;
  const std::optional<std::string> chosen = default_model();
  if (!chosen) {
    const bool is_sentence = model.name.find(' ') != std::string::npos && model.name.find('/') == std::string::npos;
    if (is_given && (!is_sentence || model.name.ends_with(".gguf"))) return;
    throw CLI::ValidationError("MODEL is required, unless there is a default: silt default smollm2");
  }
  if (is_given) pass_on_argument(command, model.name);
  const bool has_own_pocket = model.pocket || model.no_pocket;
  model.name = has_own_pocket && !std::filesystem::exists(*chosen) ? split_pocket_name(*chosen).model : *chosen;
}

void choose_pocket(ModelOptions& model) {
  std::error_code no_name;
  const auto [name, pocket] = split_pocket_name(model.name);
  if (!pocket || std::filesystem::exists(model.name, no_name)) return;
  if (model.pocket || model.no_pocket)
    throw CLI::ExcludesError("MODEL@NAME", model.pocket ? "--pocket" : "--no-pocket");
  if (std::filesystem::is_regular_file(*pocket)) {
    fail("{0} is the name of a pocket, and of a file here; give --pocket ./{0} for the file, or run this elsewhere",
         *pocket);
  }
  model.name = name;
  model.pocket = pocket;
}

std::string command_suggestion(const std::vector<CommandOutline>& commands, const std::string& typed) {
  const std::map<std::string, std::string> elsewhere{{"ls", "list"},   {"models", "list"}, {"remove", "rm"},
                                                     {"delete", "rm"}, {"show", "info"},   {"download", "pull"}};
  std::vector<std::string> names;
  names.reserve(commands.size());
  for (const CommandOutline& command : commands) names.push_back(command.name);
  return suggestion(elsewhere.contains(typed) ? elsewhere.at(typed) : typed, names);
}

// For the first of the words that looks like an option and is none of the command's. Empty if there is no such word.
std::string option_complaint(const CommandOutline& command, const std::vector<std::string>& unused) {
  std::vector<std::string> names;
  names.reserve(command.options.size());
  for (const OptionOutline& option : command.options) names.push_back(option.name);
  for (const std::string& word : unused) {
    if (!word.starts_with("--") || word.size() == 2) continue;
    const std::string name = word.substr(0, word.find('='));
    return text("there is no option {} (`silt {} --help` lists them){}", printable(name), command.name,
                suggestion(name, names));
  }
  return "";
}

}  // namespace

void use_default_model(CLI::App& app, const std::vector<std::string>& commands, ModelOptions& model) {
  for (const std::string& name : commands) {
    CLI::Option& option = *app.get_subcommand(name)->get_option("MODEL")->required(false);
    option.description(option.get_description() + "; without it, the default model");
  }
  app.parse_complete_callback([&app, commands, &model] {
    for (CLI::App* command : app.get_subcommands()) {
      if (std::ranges::count(commands, command->get_name()) > 0) choose_model(*command, model);
      if (command->get_option_no_throw("--pocket") != nullptr) choose_pocket(model);
    }
  });
}

void define_guidance(CLI::App& app) {
  app.add_subcommand("help", "Show a command's options")->add_option("COMMAND", "Without it, the commands are listed");

  CLI::App& completion =
      *app.add_subcommand("completion", "Print a script with which a shell completes silt's commands");
  completion.footer(
      "In ~/.bashrc: eval \"$(silt completion bash)\". Likewise in ~/.zshrc. In fish's config.fish: silt completion "
      "fish | source");
  const CLI::Option* shell = completion.add_option("SHELL")->check(CLI::IsMember(completed_shells));
  const CLI::Option* line = completion.add_option("--line")->expected(0, 1)->group("");
  completion.callback([&app, shell, line] {
    if (line->count() > 0) return print(complete_line(outline_of_commands(app), line->as<std::string>()));
    if (shell->count() == 0) throw CLI::RequiredError("SHELL");
    print(completion_script(shell->as<std::string>()));
  });
}

int parse_and_run(CLI::App& app, std::vector<std::string> words) {
  const std::vector<CommandOutline> commands = outline_of_commands(app);
  if (!words.empty() && words[0] == "help") {
    words.erase(words.begin());
    words.emplace_back("--help");
  }
  const auto command = std::ranges::find(commands, words.empty() ? "" : words[0], &CommandOutline::name);
  if (!words.empty() && !words[0].starts_with('-') && command == commands.end()) {
    note(text("error: there is no command {} (`silt --help` lists them){}", printable(words[0]),
              command_suggestion(commands, words[0])));
    return 2;
  }
  try {
    std::ranges::reverse(words);  // as CLI11 takes them
    app.parse(words);
    if (app.get_subcommands().empty()) throw CLI::RequiredError("A command");
  } catch (const CLI::ParseError& error) {
    const bool is_explained = error.get_exit_code() == 0 || command == commands.end();
    const std::string complaint = is_explained ? "" : option_complaint(*command, app.remaining(true));
    if (complaint.empty()) return app.exit(error) == 0 ? 0 : 2;
    note("error: " + complaint);
    return 2;
  }
  return 0;
}

}  // namespace silt
