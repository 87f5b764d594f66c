// A conversation in the terminal.
#include <editline/readline.h>
#include <unistd.h>

#include <algorithm>
#include <clocale>
#include <csignal>
#include <iostream>
#include <iterator>
#include <sstream>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/load.h"
#include "cli/speak.h"
#include "cli/teach.h"
#include "learn/copies.h"
#include "pocket/pocket_watch.h"

namespace silt {
namespace {

constexpr std::string_view help = R"(/teach TEXT   learn the facts in TEXT
/facts        list them
/forget ID... remove some; /forget --all removes all
/clear        start a new conversation
/help         show this list
/exit         leave, as Ctrl-D does
A line that ends in \ goes on in the next. Ctrl-C stops a reply.
)";

std::atomic<bool> interrupted = false;

// While it lives, Ctrl-C sets `interrupted` instead of ending the program.
class Interruptible {
 public:
  Interruptible() : previous_(std::signal(SIGINT, [](int) { interrupted = true; })) { interrupted = false; }
  Interruptible(const Interruptible&) = delete;
  Interruptible& operator=(const Interruptible&) = delete;
  ~Interruptible() { std::signal(SIGINT, previous_); }

 private:
  void (*previous_)(int);
};

std::optional<std::string> read_line(const char* prompt) {
  std::string line;
  if (isatty(STDIN_FILENO) == 0) {
    if (!std::getline(std::cin, line)) return std::nullopt;
    if (line.ends_with('\r')) line.pop_back();
    return line;
  }
  const std::unique_ptr<char, void (*)(void*)> typed(readline(prompt), std::free);
  if (!typed) return std::nullopt;
  if (*typed != '\0') add_history(typed.get());
  return typed.get();
}

std::optional<std::string> read_message() {
  std::optional<std::string> message = read_line("> ");
  while (message && message->ends_with('\\')) {
    message->back() = '\n';
    *message += read_line(". ").value_or("");
  }
  return message;
}

class Chat {
 public:
  Chat(const ModelOptions& model, const ReplyOptions& options)
      : assistant_(load_untaught_assistant(model)),
        pocket_(assistant_->engine(), pocket_to_follow(assistant_->engine().model(), model), note),
        model_(model),
        options_(options) {
    assistant_->chat_template();
    clear();
  }

  void take(const std::string& line) {
    const std::string word = line.substr(0, line.find_first_of(" \n"));
    if (word == "/help") {
      print(help);
    } else if (word == "/clear") {
      clear();
    } else if (word == "/teach") {
      teach(*assistant_, model_, typed_input(line.substr(word.size())));
    } else if (word == "/facts") {
      list_facts(assistant_->engine().model(), model_);
    } else if (word == "/forget") {
      forget_named(line.substr(word.size()));
    } else if (word.starts_with('/') && word.find('/', 1) == std::string::npos) {  // a path is no command
      fail("there is no command {}; /help lists them", printable(word));
    } else {
      answer(line);
    }
  }

 private:
  void clear() {
    messages_.clear();
    if (options_.system) messages_.push_back({"system", *options_.system});
  }

  void forget_named(const std::string& names) {
    std::istringstream words(names);
    const std::vector<std::string> queries{std::istream_iterator<std::string>(words), {}};
    if (queries.empty()) fail("/forget needs the ids that /facts lists, or --all");
    if (queries != std::vector<std::string>{"--all"}) {
      return forget(*assistant_, model_, choose_facts(assistant_->engine().model(), model_, queries, false));
    }
    const Model& model = assistant_->engine().model();
    check_not_exported(model, exported_facts(model));
    forget_all(model, model_);
  }

  // A template may rewrite a reply once another message follows it, so the state is kept from just before the reply.
  void reuse_state(Request& request, const std::vector<Message>& messages) {
    const auto shared_length = [&](const std::vector<int32_t>& tokens) {
      return static_cast<int>(std::ranges::mismatch(tokens, request.prompt).in1 - tokens.begin());
    };
    const int last = static_cast<int>(request.prompt.size()) - 1;
    if (state_ && state_pocket_ == request.pocket && state_->length() <= std::min(shared_length(state_tokens_), last)) {
      request.resume = state_->fork();
    }
    Prompt settled = assistant_->chat_prompt(messages, {.thinking = options_.thinking, .add_generation_prompt = false});
    request.checkpoints = {std::min(shared_length(settled.tokens), last)};
    request.on_checkpoint = [this, tokens = std::move(settled.tokens), pocket = request.pocket](Sequence state) {
      state_ = std::move(state);
      state_tokens_ = tokens;
      state_pocket_ = pocket;
    };
  }

  void answer(const std::string& line) {
    pocket_.follow();
    std::vector<Message> messages = messages_;
    messages.push_back({"user", line});
    const Prompt prompt = assistant_->chat_prompt(messages, {.thinking = options_.thinking});
    Request request = make_request(*assistant_, prompt, options_);
    reuse_state(request, messages);
    const Interruptible interruptible;
    const Reply reply = speak(*assistant_, std::move(request), prompt.start, interrupted);
    explain_ending(reply);
    messages.push_back({"assistant", reply.text.answer, reply.text.reasoning});
    messages_ = std::move(messages);
  }

  std::unique_ptr<Assistant> assistant_;
  PocketWatch pocket_;
  const ModelOptions& model_;
  const ReplyOptions& options_;
  std::vector<Message> messages_;
  std::optional<Sequence> state_;
  std::vector<int32_t> state_tokens_;
  PocketView state_pocket_;
};

}  // namespace

void chat_command(const ModelOptions& model, const ReplyOptions& options) {
  std::setlocale(LC_CTYPE, "");  // for editing lines that are not ASCII
  setenv("TERMINFO_DIRS", "/etc/terminfo:/lib/terminfo:/usr/share/terminfo:", 0);  // the toolchain's is not installed
  Chat chat(model, options);
  note("/help lists the commands; Ctrl-D leaves");
  while (const std::optional<std::string> line = read_message()) {
    if (*line == "/exit") return;
    if (line->find_first_not_of(" \t\n") == std::string::npos) continue;
    try {
      chat.take(*line);
    } catch (const Error& error) {
      note(text("error: {}", error.what()));
    }
  }
}

}  // namespace silt
