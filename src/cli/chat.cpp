// A conversation in the terminal, and the commands that can be typed into it.
#include <algorithm>
#include <iterator>
#include <set>
#include <sstream>

#include "base/error.h"
#include "base/spelling.h"
#include "base/system.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/dialogue.h"
#include "cli/line_editor.h"
#include "cli/load.h"
#include "cli/settings.h"
#include "cli/teach.h"
#include "cli/transcript.h"
#include "learn/copies.h"
#include "learn/input_history.h"
#include "pocket/pocket_watch.h"
#include "text/characters.h"

namespace silt {
namespace {

constexpr const char* blanks = " \t\r\n";

std::string first_word_of(std::string_view line) { return std::string(line.substr(0, line.find_first_of(blanks))); }

std::vector<std::string> words_of(const std::string& line) {
  std::istringstream words(line);
  return {std::istream_iterator<std::string>(words), {}};
}

// No shell has read it, and a file that is dragged onto a terminal comes in quotes.
Path typed_path(std::string name) {
  const bool is_quoted =
      name.size() > 2 && (name.front() == '\'' || name.front() == '"') && name.back() == name.front();
  if (is_quoted) name = name.substr(1, name.size() - 2);
  const std::optional<std::string> home = environment("HOME");
  return home && name.starts_with("~/") ? Path(*home) / name.substr(2) : Path(name);
}

std::vector<std::string> files_starting_with(const std::string& typed) {
  const std::string folder = typed.substr(0, typed.rfind('/') + 1);
  std::vector<std::string> names;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(folder.empty() ? "." : typed_path(folder), unreadable)) {
    const std::string name = entry.path().filename();
    if (name.starts_with('.') && typed.size() == folder.size()) continue;
    names.push_back(folder + name + (entry.is_directory(unreadable) ? "/" : ""));
  }
  return names;
}

class Chat {
 public:
  Chat(const ModelOptions& model, const ReplyOptions& options)
      : assistant_(load_untaught_assistant(model)),
        pocket_(assistant_->engine(), pocket_to_follow(assistant_->engine().model(), model), note),
        model_(model),
        dialogue_(*assistant_, options),
        editor_({complete, [](std::string_view line) { return find(line) != nullptr; }, is_whole}),
        keeps_history_(editor_.is_interactive() && !environment("SILT_NO_HISTORY")) {
    assistant_->chat_template();
  }

  void run() {
    attempt([&] { recall_history(); });
    note("/help lists the commands; Ctrl-D leaves");
    while (!has_ended_) {
      const std::optional<std::string> line = editor_.read();
      if (!line) return;
      if (trim(*line).empty()) continue;
      attempt([&] { record(*line); });
      attempt([&] { take(*line); });
    }
  }

 private:
  struct Command {
    std::string name;
    std::string argument;  // as /help shows it
    std::string help;
    void (Chat::*action)(const std::string& argument);
  };

  static const std::vector<Command>& commands() {
    static const std::vector<Command> all{
        {"/teach", "TEXT|FILE", "learn the facts in it", &Chat::teach_typed},
        {"/facts", "[SEARCH]", "list them", &Chat::list},
        {"/forget", "ID...|--all", "remove some, or all", &Chat::forget_named},
        {"/image", "FILE", "show it to the model with the next message", &Chat::attach},
        {"/system", "[TEXT|--clear]", "show, set or remove the system prompt", &Chat::change_system},
        {"/set", "[NAME VALUE]", "show or change a setting, as in /set temperature 0.8", &Chat::set},
        {"/retry", "", "answer the last message again", &Chat::retry},
        {"/save", "FILE", "write the conversation as .json, or as .md for reading", &Chat::save},
        {"/load", "FILE", "go on with a conversation from a .json file", &Chat::load},
        {"/clear", "", "start a new conversation", &Chat::clear},
        {"/help", "", "show this list", &Chat::help},
        {"/exit", "", "leave, as Ctrl-D does", &Chat::leave}};
    return all;
  }

  static std::vector<std::string> command_names() {
    std::vector<std::string> names;
    for (const Command& command : commands()) names.push_back(command.name);
    return names;
  }

  static const Command* find(std::string_view line) {
    if (!line.starts_with('/')) return nullptr;
    std::string name = first_word_of(line);
    if (name == "/bye" || name == "/quit") name = "/exit";
    const auto found = std::ranges::find(commands(), name, &Command::name);
    return found == commands().end() ? nullptr : &*found;
  }

  static bool is_whole(std::string_view line) {
    const Command* command = find(line);
    return command != nullptr && command->argument.find("TEXT") == std::string::npos;
  }

  static Completions complete(const std::string& typed) {
    Completions found{typed.find(' ') + 1};
    const Command* command = find(typed);
    const std::string begun = typed.substr(found.start);
    if (found.start == 0 || (command != nullptr && command->name == "/set")) {
      found.words = found.start == 0 ? command_names() : setting_names();
      for (std::string& word : found.words) word += ' ';
    } else if (command != nullptr && command->argument.ends_with("FILE")) {
      found.words = files_starting_with(begun);
    }
    std::erase_if(found.words, [&](const std::string& word) { return !word.starts_with(begun); });
    std::ranges::sort(found.words);
    return found;
  }

  static void attempt(const std::function<void()>& step) {
    try {
      step();
    } catch (const std::runtime_error& error) {
      note(text("error: {}", error.what()));
    }
  }

  void recall_history() { editor_.set_history(keeps_history_ ? read_input_history() : std::vector<std::string>()); }

  // What names a fact is left out, since a fact that was missed could never be forgotten there.
  void record(const std::string& line) const {
    const std::string word = first_word_of(line);
    const bool names_facts = closest_word(word, std::array<std::string, 3>{"/teach", "/facts", "/forget"}).has_value();
    if (keeps_history_ && !word.empty() && !(word.starts_with('/') && names_facts)) add_to_input_history(line);
  }

  // A path, or a comment in pasted code, is no command.
  void take(const std::string& line) {
    const std::string word = first_word_of(line);
    if (const Command* command = find(line)) {
      const std::string argument(trim(std::string_view(line).substr(word.size())));
      if (command->argument.empty() && !argument.empty()) fail("{} takes nothing after it", command->name);
      return (this->*command->action)(argument);
    }
    if (word.starts_with('/') && word.find_first_of("/*.", 1) == std::string::npos) {
      fail("there is no command {} (/help lists them){}", printable(word), suggestion(word, command_names()));
    }
    pocket_.follow();
    dialogue_.answer(line);
  }

  void teach_typed(const std::string& typed) {
    std::error_code no_name;
    const Path file = typed_path(typed);
    teach(*assistant_, model_, typed_input(std::filesystem::exists(file, no_name) ? file.string() : typed));
  }

  void list(const std::string& query) { list_facts(assistant_->engine().model(), model_, query); }

  void forget_named(const std::string& names) {
    const std::vector<std::string> queries = words_of(names);
    if (queries.empty()) fail("/forget needs the ids that /facts lists, or --all");
    const Model& model = assistant_->engine().model();
    if (names == "--all") {
      check_not_exported(model, exported_facts(model));
      forget_all(model, model_);
    } else {
      forget(*assistant_, model_, choose_facts(model, model_, queries, false));
    }
    recall_history();
  }

  void attach(const std::string& name) {
    if (name.empty()) fail("/image needs a file's name, as in /image photo.jpg");
    const ImageSize size = dialogue_.attach(typed_path(name));
    note(text("an image of {} by {} pixels goes with your next message", size.width, size.height));
  }

  void change_system(const std::string& prompt) {
    std::optional<std::string>& system = dialogue_.options().system;
    if (prompt.empty()) return system ? print(*system + "\n") : note("there is no system prompt");
    system = prompt == "--clear" ? std::nullopt : std::optional(prompt);
  }

  void set(const std::string& given) {
    std::vector<std::string> words = words_of(given);
    if (words.empty()) return print(describe_settings(dialogue_.options()));
    if (words.size() == 3 && words[0] == "parameter") words.erase(words.begin());  // as Ollama has it
    if (words.size() != 2) fail("/set takes a name and a value, as in /set temperature 0.8");
    change_setting(dialogue_.options(), words[0], words[1]);
  }

  void retry(const std::string& /*nothing*/) {
    pocket_.follow();
    dialogue_.retry();
  }

  void save(const std::string& name) {
    if (name.empty()) fail("/save needs a file's name, as in /save chat.json");
    const std::vector<Message> messages = dialogue_.messages();
    if (messages.empty()) fail("nothing has been said yet");
    const Path path = typed_path(name);
    if (std::filesystem::exists(path) && !saved_.contains(path)) {
      const bool may_replace = std::filesystem::is_regular_file(path) && can_ask();
      if (!may_replace || !confirm(text("replace {}?", printable(name)))) fail("{} exists; nothing was saved", name);
    }
    save_transcript(path, messages);
    saved_.insert(path);
    note(text("saved {} messages in {}", messages.size(), name));
  }

  void load(const std::string& name) {
    if (name.empty()) fail("/load needs a file's name, as in /load chat.json");
    dialogue_.replace(load_transcript(typed_path(name), assistant_->images()));
    note(text("loaded {} messages", dialogue_.messages().size()));
  }

  void clear(const std::string& /*nothing*/) { dialogue_.clear(); }

  void help(const std::string& /*nothing*/) {  // NOLINT(readability-convert-member-functions-to-static): an action
    for (const Command& command : commands())
      print(text("{:<23} {}\n", command.name + " " + command.argument, command.help));
    print("Tab completes a command. A line that ends in \\ goes on in the next. Ctrl-C stops a reply.\n");
  }

  void leave(const std::string& /*nothing*/) { has_ended_ = true; }

  std::unique_ptr<Assistant> assistant_;
  PocketWatch pocket_;
  const ModelOptions& model_;
  Dialogue dialogue_;
  LineEditor editor_;
  bool keeps_history_;
  std::set<Path> saved_;
  bool has_ended_ = false;
};

}  // namespace

void chat_command(const ModelOptions& model, const ReplyOptions& options) { Chat(model, options).run(); }

}  // namespace silt
